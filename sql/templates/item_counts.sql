-- Counting lines rather than distinct baskets is cheaper. It can only keep too many items, which the miner drops.
__duckmine_supports AS (
    SELECT $group AS group_number, item, count(*) AS lines FROM __duckmine_lines WHERE item IS NOT NULL GROUP BY ALL
),
-- Baskets that stand for themselves are counted as bits, 32 to a row, which keeps the hash table small.
__duckmine_totals AS (
    SELECT group_number, sum(baskets)::BIGINT AS baskets
    FROM (
        SELECT group_number, bit_count(bit_or(1::BIGINT << (number & 31))) AS baskets
        FROM (SELECT $group AS group_number, $own_number AS number FROM __duckmine_lines)
        WHERE number IS NOT NULL GROUP BY group_number, number >> 5
        UNION ALL
        SELECT $group, 1 FROM __duckmine_numbers
    )
    GROUP BY ALL
)
