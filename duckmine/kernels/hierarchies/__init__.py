"""Hierarchical clustering, and k-medoids on the same distance matrix."""
