"""From Arrow columns to the arrays that kernels take, and back."""
