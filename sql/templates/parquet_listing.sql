-- The files, numbered in the order in which DuckDB scans them.
FROM glob($files) WITH ORDINALITY AS files(path, number) JOIN ($footers) USING (path)
