"""Least squares, additive scores and second moments."""
