"""Which of a model's training rows belong together, and so are held out together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from duckmine.encode.together import Identifiers
from duckmine.models.fitting.sample import Sample, Samples, feature_hashes
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np
from duckmine.runtime.threads import parallel_map

if TYPE_CHECKING:
    from duckmine.kernels.entities.search import ColumnRoles, Windows

_LEAST_ROWS = 60
_MOST_FEATURES = 20
_LEAST_VALUES = 12
_ROWS_IN_A_WINDOW = 2**14
_VALUES_IN_A_WINDOW = 128  # at least
_ROWS_IN_A_PROBE = 2048  # or more, in a large table
_LARGEST_SET = 1 / 25  # of the rows
_HASHES = 2.0**53


@dataclass
class Entities:
    """`keys` has a number for each row, which the rows of one entity share; NaN for a row that stands alone.

    `columns` are those that told the entities apart.
    """

    keys: np.ndarray
    columns: list[str]

    @property
    def count(self) -> int:
        return len(np.unique(self.keys, equal_nan=False))

    def as_given(self) -> Identifiers:
        return Identifiers(self.keys[:, None], self.columns, given=True)

    def hashes(self, of_rows: np.ndarray, seed: int = 0) -> np.ndarray:
        """A random-looking uint64 for each row: its entity's, or if it stands alone its own among `of_rows`."""
        from duckmine.kernels.space.row_order import row_hashes

        return np.where(np.isnan(self.keys), of_rows, row_hashes(self.keys[:, None].copy(), seed))


class _WindowBounds(NamedTuple):
    """A window has the rows whose value is from `low` to `high`, or a random `share` of those."""

    low: float
    high: float
    share: float


def entities_of(samples: Samples) -> Entities | None:
    """Gives the entities that the user named, or else any that the rows show."""
    from duckmine.kernels.entities.search import column_of_entities, features_of_twins

    identifiers = samples.example.identifiers
    if identifiers is None or (identifiers.given and not identifiers.names):
        return None
    if identifiers.given:
        return Entities(np.concatenate(samples.parts.map(_given_keys)), identifiers.names)
    if samples.rows < _LEAST_ROWS or not samples.example.features.names:
        return None
    features, layout, windows = _surveyed(samples)
    names = [samples.example.features.names[feature] for feature in features] + identifiers.names
    if (column := column_of_entities(windows, layout)) is not None:
        return Entities(_without_common_values(_gathered(samples, features, [column])[:, 0]), [names[column]])
    checkpoint()
    if stable := features_of_twins(windows, layout, samples.rows):
        return Entities(_keys_of_twins(samples, features, stable), [names[column] for column in stable])
    return None


def copies_in(sample: Sample) -> Entities | None:
    """A model of one category learns nothing but its levels, so there equal rows are separate observations."""
    from duckmine.kernels.entities.copies import keys_of_copies

    features = sample.features
    if features.sparse is None and features.categorical.tolist() == [True]:
        return None
    keys = keys_of_copies(feature_hashes(features, 0), sample.targets)
    return None if keys is None else Entities(keys, ["*"])


def _given_keys(sample: Sample) -> np.ndarray:
    assert sample.identifiers is not None
    return sample.identifiers.values[:, 0]


def _hashes(sample: Sample) -> np.ndarray:
    """Hashes the rows without `seed`, since what a table repeats does not depend on it."""
    return (feature_hashes(sample.features, 0) >> 11).astype(float)


def _table(sample: Sample, features: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Gives a table of the `rows`, with the columns that `ColumnRoles` describes."""
    sample = sample[rows]
    assert sample.identifiers is not None
    others = np.where(np.isinf(sample.identifiers.values), np.nan, sample.identifiers.values)
    return np.column_stack([sample.features.values[:, features], others, sample.targets_by_name, _hashes(sample)])


def _probe(sample: Sample, share: float) -> np.ndarray:
    hashes = _hashes(sample)
    rows = np.flatnonzero(hashes < share * _HASHES)
    assert sample.identifiers is not None
    return np.hstack([sample.features.values[rows], sample.identifiers.values[rows]])


def _surveyed(samples: Samples) -> tuple[np.ndarray, ColumnRoles, Windows]:
    """The features that have the most values, and a window for each of them and for each other column."""
    from duckmine.kernels.entities.search import ColumnRoles, Window

    example = samples.example
    width = len(example.features.names)
    probe_share = max(_ROWS_IN_A_PROBE / samples.rows, 16 / _ROWS_IN_A_WINDOW)
    probe = np.sort(np.vstack(samples.parts.map(_probe, probe_share)), axis=0)
    with np.errstate(all="ignore"):
        gaps = np.diff(probe, axis=0)
        counts = 1 + (gaps > 0).sum(axis=0)
        # The values of a code are about as many as would fit between the lowest and the highest.
        are_dense = np.nansum(gaps, axis=0) <= 4 * counts * np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
    features = np.sort(np.argsort(-counts[:width], kind="stable")[:_MOST_FEATURES])
    are_categories = example.features.categorical[features]
    layout = ColumnRoles(
        ~are_categories & (counts[features] >= _LEAST_VALUES),
        are_categories | are_dense[features],
        probe.shape[1] - width,
        bool(example.classes),
    )
    if samples.rows <= _ROWS_IN_A_WINDOW:
        whole = Window(np.vstack(samples.parts.map(_table, features)), layout)
        return features, layout, lambda _: whole
    columns = [*features, *range(width, probe.shape[1])]
    bounds = [_bounds_of(probe[:, column], _ROWS_IN_A_WINDOW / samples.rows) for column in columns]
    tables = list(zip(*samples.parts.map(_windows_of_part, features, bounds), strict=True))
    return features, layout, parallel_map(lambda each: Window(np.vstack(each), layout), tables).__getitem__


def _bounds_of(probe: np.ndarray, share: float) -> _WindowBounds:
    """Finds bounds around the middle of a column's sorted probe that hold that share of all rows."""
    values, counts = np.unique(probe[np.isfinite(probe)], return_counts=True)
    if len(values) < 2:
        return _WindowBounds(np.inf, -np.inf, 0)
    by_distance = np.argsort(abs(np.arange(len(values)) - len(values) // 2), kind="stable")
    needed = int(counts[by_distance].cumsum().searchsorted(share * len(probe))) + 1
    taken = by_distance[: max(needed, min(_VALUES_IN_A_WINDOW, len(values) // 4 + 32))]
    return _WindowBounds(values[taken.min()], values[taken.max()], share * len(probe) / counts[taken].sum())


def _windows_of_part(sample: Sample, features: np.ndarray, bounds: list[_WindowBounds]) -> list[np.ndarray]:
    assert sample.identifiers is not None
    columns = [*(sample.features.values[:, feature] for feature in features), *sample.identifiers.values.T]
    draws = _hashes(sample) / _HASHES

    def window(column: int) -> np.ndarray:
        values = columns[column]
        low, high, share = bounds[column]
        return _table(sample, features, np.flatnonzero((low <= values) & (values <= high) & (draws < share)))

    return parallel_map(window, range(len(columns)))


def _columns_of_part(sample: Sample, features: np.ndarray, columns: list[int]) -> np.ndarray:
    assert sample.identifiers is not None
    values = [*(sample.features.values[:, feature] for feature in features), *sample.identifiers.values.T]
    return np.column_stack([values[column] for column in columns])


def _gathered(samples: Samples, features: np.ndarray, columns: list[int]) -> np.ndarray:
    return np.vstack(samples.parts.map(_columns_of_part, features, columns))


def _without_common_values(values: np.ndarray) -> np.ndarray:
    from duckmine.kernels.entities.likeness import blocks_of

    keys = np.full(len(values), np.nan)
    rows = blocks_of(values).rows
    keys[rows] = values[rows]
    return keys


def _keys_of_twins(samples: Samples, features: np.ndarray, stable: dict[int, float]) -> np.ndarray:
    from duckmine.kernels.entities.twins import sets_of_twins, twin_space
    from duckmine.kernels.space.row_order import row_hashes

    remedy = "name the column that tells the table's entities apart as together, or pass together := []"
    require_memory(samples.rows * (300 + 40 * len(stable)), "finding the rows that belong together", remedy)
    points = twin_space(_gathered(samples, features, list(stable)), np.array(list(stable.values())))
    return (row_hashes(points, 0) >> 11).astype(float)[sets_of_twins(points, _LARGEST_SET)]
