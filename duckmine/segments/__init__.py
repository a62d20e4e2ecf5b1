"""Segments of rows that stand out: their conditions in words and SQL, and the reports of subgroups and drivers."""
