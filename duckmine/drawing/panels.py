"""How a plot is divided into panels and levels, as both its SQL and its canvas know it."""

FEW_VALUES = 12
"""A numeric column with no more distinct values, such as a cluster or a month, is taken for categories."""

MOST_PANELS = 36
MOST_LEVELS = {"color": 24, "category": 100}
PANEL_KEYS = ("across", "down")
