"""What boosting chooses for a table of a given size. docs/accuracy.md says on which tables these were found.

A table's `cells` are what one round of trees reads.
"""

from duckmine.kernels.boosting.state import TreeSettings

ANY_DEPTH = 2**30
FOLDS = 5

_MOST_ROWS_OF_A_SMALL_TABLE = 5_000
_MOST_ROWS_IN_FOLDS = 100_000
_MOST_CELLS_IN_SEVERAL_FOLDS = 2 * 10**6
_MOST_CELLS_IN_FOLDS = 2 * 10**7
_LEAST_ROWS_FOR_ONE_FOLD = 4_000
_SHORTLIST = 100

_DEEP = TreeSettings(0.06, 32, 8, 4.0, l2=1.5, row_share=0.8, feature_share=0.6, slack=0.6, smoothing=20.0)
_SHALLOW = TreeSettings(0.08, 4, ANY_DEPTH, 4.0, l2=3.0, row_share=0.7, feature_share=0.4, slack=0.9)
_OF_A_LARGE_TABLE = TreeSettings(0.1, 63, ANY_DEPTH, 20.0, l2=3.0, row_share=1.0, feature_share=0.5)


def with_rounds(rows: float) -> TreeSettings:
    min_leaf = float(min(20, max(rows // 20, 1)))
    return TreeSettings(0.1, 31, ANY_DEPTH, min_leaf, l2=0.0, row_share=1.0, feature_share=1.0)


def held_out_folds(rows: int, cells: int) -> int:
    """Gives how many of the five folds are held out in turn, or 0 if one tenth of the rows is instead."""
    if rows > _MOST_ROWS_IN_FOLDS or cells > _MOST_CELLS_IN_FOLDS:
        return 0
    if cells > _MOST_CELLS_IN_SEVERAL_FOLDS:
        return 1 if rows >= _LEAST_ROWS_FOR_ONE_FOLD else 3
    return FOLDS if rows <= _MOST_ROWS_OF_A_SMALL_TABLE else 3


def most_bins(rows: int) -> int:
    return min(max(rows // 8, 64), 255)


def candidates(rows: int, cells: int) -> list[TreeSettings]:
    """Gives the settings to try. A table with enough rows for one fold to judge by also bears longer steps."""
    folds = held_out_folds(rows, cells)
    if not folds:
        return [_OF_A_LARGE_TABLE._replace(shortlist=_SHORTLIST)]
    min_leaf = min(4.0, max(rows / 100, 1.0))
    pace = 1.5 if folds == 1 else 1.0
    return [
        each._replace(learning_rate=round(pace * each.learning_rate, 2), min_leaf=min_leaf, shortlist=_SHORTLIST)
        for each in (_DEEP, _SHALLOW)
    ]
