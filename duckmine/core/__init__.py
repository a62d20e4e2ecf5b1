"""Declaring functions, planning calls, and moving rows between SQL and the kernels."""
