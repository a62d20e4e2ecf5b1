"""Exact neighbour search, and the methods that rest on it."""
