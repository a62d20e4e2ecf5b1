-- Counting lines rather than distinct baskets is cheaper. It can only keep too many items, which the miner drops.
__duckmine_supports AS (
    SELECT $group AS group_number, item, count(*) AS lines FROM __duckmine_lines WHERE item IS NOT NULL GROUP BY ALL
),
__duckmine_totals AS (
    SELECT $group AS group_number, count(*) AS baskets
    FROM (SELECT DISTINCT $group_column basket FROM __duckmine_lines)
    GROUP BY ALL
)
