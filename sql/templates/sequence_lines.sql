-- One row for each item of each event. A NULL item keeps its sequence in the count.
__duckmine_lines AS MATERIALIZED (
    SELECT * REPLACE ($checked_item AS item)
    FROM (SELECT $group AS group_number, $sequence AS sequence, $ticks AS ticks, $item AS item FROM $relation)
    WHERE $checked_sequence IS NOT NULL AND ticks IS NOT NULL
),
__duckmine_sequences AS MATERIALIZED (
    SELECT *, row_number() OVER () AS number FROM (SELECT DISTINCT group_number, sequence FROM __duckmine_lines)
),
__duckmine_totals AS (SELECT group_number, count(*) AS baskets FROM __duckmine_sequences GROUP BY ALL),
-- Counting lines rather than distinct sequences is cheaper. It can only keep too many items, which the miner drops.
__duckmine_supports AS (
    SELECT group_number, item, count(*) AS lines FROM __duckmine_lines WHERE item IS NOT NULL GROUP BY ALL
),
__duckmine_items AS MATERIALIZED (
    SELECT *,
           row_number() OVER (ORDER BY group_number ASC, item ASC) - 1 AS number,
           dense_rank() OVER (ORDER BY item ASC) AS label
    FROM __duckmine_supports JOIN __duckmine_totals USING (group_number)
    WHERE $frequent AND $checked
),
__duckmine_levels AS (SELECT list(item ORDER BY label ASC) FROM (SELECT DISTINCT item, label FROM __duckmine_items)),
-- The sequences' numbers come by an outer join, or DuckDB may first pair each with every item of its group.
__duckmine_coded AS (
    SELECT $number AS sequence, lines.ticks, items.number::INTEGER AS item
    FROM __duckmine_lines lines $numbers
    JOIN __duckmine_items items ON items.group_number = lines.group_number AND items.item = lines.item
)
