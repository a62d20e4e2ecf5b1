"""Fitting one model or one for each group, and judging fits by rows that are held out."""
