"""What a family's plans and steps may use of the engine. None of it tells where the rows lie."""

# ruff: noqa: F401
from duckmine.engine.answering import row_step, summary_step
from duckmine.engine.placing import plan_rows, plan_summary, whole_or_in_pieces
from duckmine.engine.prepared import Transform
from duckmine.engine.rows import Rows, split
from duckmine.engine.side_tables import Tables
from duckmine.engine.source_streams import FACTS, RESULT, OptionalLists, SourceStream, stream_step
from duckmine.engine.whole_steps import WholeStep, whole_step
