"""Baskets in their three shapes, and the plans that mine them for itemsets and rules."""
