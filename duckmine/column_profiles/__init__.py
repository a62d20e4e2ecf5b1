"""A first look at a table: the values of each column, what is wrong with them, and what they tell of a target."""
