"""How odd a value is for its time, whether it is an amount, a share or a count."""
