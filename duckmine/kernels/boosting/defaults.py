"""What boosting chooses for a table of a given size. docs/boosting.md says how these were found."""

from duckmine.kernels.boosting.state import TreeSettings

ANY_DEPTH = 2**30
FOLDS = 5

_MOST_ROWS_IN_FOLDS = 100_000
_MOST_CELLS_IN_FOLDS = 10**7


def with_rounds(rows: float) -> TreeSettings:
    min_leaf = float(min(20, max(rows // 20, 1)))
    return TreeSettings(0.1, 31, ANY_DEPTH, min_leaf, l2=0.0, row_share=1.0, feature_share=1.0)


def has_folds(rows: int, cells: int) -> bool:
    """Tells whether boosting stops by folds, and not by one tenth of the rows. `cells` are read in one round."""
    return rows <= _MOST_ROWS_IN_FOLDS and cells <= _MOST_CELLS_IN_FOLDS


def most_bins(rows: int) -> int:
    return min(max(rows // 8, 64), 255)


def candidates(rows: int, cells: int) -> list[TreeSettings]:
    if not has_folds(rows, cells):
        return [TreeSettings(0.1, 63, ANY_DEPTH, min_leaf=20.0, l2=3.0, row_share=1.0, feature_share=0.5)]
    min_leaf = min(4.0, max(rows / 100, 1.0))
    return [
        TreeSettings(0.06, 32, 8, min_leaf, l2=6.0, row_share=0.8, feature_share=0.4),
        TreeSettings(0.08, 4, ANY_DEPTH, min_leaf, l2=3.0, row_share=0.7, feature_share=0.4),
    ]
