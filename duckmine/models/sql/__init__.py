"""A model as plain SQL, in the dialects of other databases."""
