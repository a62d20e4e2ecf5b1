__duckmine_counts AS MATERIALIZED (
    SELECT __duckmine_group AS group_number, item::$type AS item, lines, baskets FROM ($counts)
),
__duckmine_supports AS (
    SELECT group_number, item, sum(lines)::BIGINT AS lines FROM __duckmine_counts WHERE item IS NOT NULL GROUP BY ALL
),
__duckmine_totals AS (SELECT group_number, sum(baskets)::BIGINT AS baskets FROM __duckmine_counts GROUP BY ALL)
