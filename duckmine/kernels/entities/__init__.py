"""Finds the things that a table repeats, such as a customer in every month."""
