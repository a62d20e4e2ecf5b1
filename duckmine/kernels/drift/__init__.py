"""Bins of a reference, and how far the counts of new rows depart from them."""
