"""Did it work, and when did it change: what `ab_test`, `change_points` and `impact` need around their kernels."""
