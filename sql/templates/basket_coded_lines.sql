-- The lines whose item is among the numbered items, each packed into one BIGINT as kernels/rules/baskets.py describes.
-- Baskets are numbered first: after the other join, DuckDB would take the lines for few and hash them all.
(
    SELECT lines.packed + items.number AS line
    FROM (SELECT $group_column item, $number::BIGINT * 1073741824 AS packed FROM __duckmine_lines $numbers) lines
    JOIN (FROM $items WHERE $taken) items ON items.item = lines.item AND items.group_number = $group
)
