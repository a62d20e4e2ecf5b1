"""Plots. `queries` plans the SQL that summarises the rows; the other modules draw that summary with matplotlib."""
