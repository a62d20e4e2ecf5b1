-- The lines whose item is in __duckmine_items, each packed into one BIGINT as kernels/baskets.py describes.
(
    SELECT coalesce(numbers.number, $own_number) * 1073741824 + items.number AS line
    FROM __duckmine_lines lines
    JOIN __duckmine_items items ON items.item = lines.item AND items.group_number = $group
    LEFT JOIN __duckmine_numbers numbers USING (basket)
)
