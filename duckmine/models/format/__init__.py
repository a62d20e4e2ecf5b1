"""A model as the rows of a table: its layout and signature, and how it is written and read."""
