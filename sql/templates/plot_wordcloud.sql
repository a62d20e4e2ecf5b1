-- The heaviest words. Sums are rounded, since their last bits depend on the order of the rows.
WITH totals AS (
    SELECT grp, word, format('{:.9e}', fsum(weight))::DOUBLE AS total FROM __duckmine_input GROUP BY grp, word
)
SELECT grp, word, row_number() OVER (PARTITION BY grp ORDER BY total DESC, word ASC) AS place, total,
       count(*) OVER (PARTITION BY grp) AS words
FROM totals
WHERE total > 0
QUALIFY place <= $most_words
