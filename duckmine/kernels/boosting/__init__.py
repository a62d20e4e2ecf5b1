"""Gradient-boosted trees on histograms (Friedman 2001; Ke and others 2017)."""
