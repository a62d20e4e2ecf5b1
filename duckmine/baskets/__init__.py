"""Reads a source as baskets of items, and partitions them for mining."""
