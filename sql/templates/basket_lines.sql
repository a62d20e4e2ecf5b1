-- One row for each item of each basket. A NULL item keeps an empty basket in the count.
__duckmine_lines AS MATERIALIZED (
    SELECT * REPLACE ($checked_item AS item)
    FROM (SELECT $group_column $basket AS basket, $item AS item FROM $relation)
    WHERE $checked_basket IS NOT NULL
),
-- Numbers for each group's baskets that cannot stand for themselves, above those that can.
__duckmine_numbers AS (
    SELECT *, 2147483647 + row_number() OVER ($order) AS number
    FROM (SELECT DISTINCT $group_column basket FROM __duckmine_lines WHERE $own_number IS NULL)
)
