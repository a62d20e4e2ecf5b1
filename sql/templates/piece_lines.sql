WITH $lines
SELECT $basket_key AS basket, $item_key AS item, (hash(basket) >> 33)::INTEGER AS draw
FROM __duckmine_lines WHERE item IS NOT NULL
