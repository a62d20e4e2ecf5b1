"""Runs a query's steps: holds its state, and moves its rows between SQL, memory, disk and workers."""
