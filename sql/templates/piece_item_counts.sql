-- A worker's counts of items, and its baskets, each with a draw that sends its like from other files to one place.
WITH $lines
SELECT $group AS __duckmine_group, item::VARCHAR AS item, lines, NULL AS basket, (hash(item) >> 33)::INTEGER AS draw
FROM (SELECT $group AS __duckmine_group, item, count(*) AS lines FROM __duckmine_lines WHERE item IS NOT NULL GROUP BY ALL)
UNION ALL
SELECT __duckmine_group, NULL, 0, $basket_key, (hash(basket) >> 33)::INTEGER
FROM (SELECT DISTINCT $group AS __duckmine_group, basket FROM __duckmine_lines)
