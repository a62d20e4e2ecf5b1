"""Frequent itemsets, rules and recommendations."""
