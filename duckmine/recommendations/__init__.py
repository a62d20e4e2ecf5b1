"""Offers from rules or from what users had, and how good they were."""
