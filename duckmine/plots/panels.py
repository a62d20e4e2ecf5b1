"""How a plot is divided into panels and levels, and how its axes run, as both its SQL and its canvas know it."""

from duckmine.plan.call import Call

FEW_VALUES = 12
"""A numeric column with no more distinct values, such as a cluster or a month, is taken for categories."""

CALIBRATION_BINS = 10
MOST_PANELS = 36
MOST_LEVELS = {"color": 24, "category": 100}
MOST_CELLS_ON_A_SIDE = 100
PANEL_KEYS = ("across", "down")


def is_logarithmic(call: Call, axis: str) -> bool:
    """Whether the plot has `log_x` or `log_y`, and it is set."""
    return call.arguments.get(f"log_{axis}", False)
