"""The search for segments of rows that stand out, behind subgroups and drivers."""
