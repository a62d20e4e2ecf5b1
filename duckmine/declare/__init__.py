"""All that a function's author imports: the decorators, the kinds of argument, and what a body gets and gives."""

# ruff: noqa: F401
from duckmine.declare.scalars import scalar_function
from duckmine.declare.table_functions import Like, row_function, sql_function, summary_function
from duckmine.encode.arrow import Columns, lists
from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureInput, FeatureKind, feature_type
from duckmine.encode.groups import Groups
from duckmine.encode.inputs import Fingerprints, Ids, Labels, LabelSet, LabelsWithGaps, Numbers
from duckmine.encode.order import Order
from duckmine.encode.points import OutlierPoints, Points, PointSet, PointsKind
from duckmine.encode.reasons import REASONS, ReasonCount, as_reasons, reasons_if_asked
from duckmine.encode.reference import Reference
from duckmine.engine.placing import plan_rows
from duckmine.engine.prepared import Transform
from duckmine.engine.rows import Rows, split
from duckmine.engine.source_streams import RESULT, stream_step
from duckmine.engine.whole_steps import whole_step
from duckmine.plan.call import REQUIRED, Call, Kind, Parameter
from duckmine.plan.kinds import (
    AnyColumn,
    AnyColumns,
    AnyTable,
    Choice,
    ColumnName,
    ColumnNames,
    Count,
    FoldCount,
    NonNegative,
    Number,
    NumberColumn,
    Share,
    TextColumn,
    up_to,
    wrong,
)
from duckmine.plan.schema import Column, Table
from duckmine.plan.source import Source
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import Parts
from duckmine.runtime.side_by_side import parallel_groups
from duckmine.runtime.threads import parallel_blocks, parallel_map
