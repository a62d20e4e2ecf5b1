-- Each call into Python takes only 2,048 rows, so lines go far more quickly in long lists, each of whole baskets.
-- But list() cannot spill, so if they are too many, they go one to a list. The branch that is not taken has no items,
-- and reads nothing.
(
    SELECT list(line) AS lines FROM $if_few GROUP BY line >> 38 & 63
    UNION ALL
    SELECT [line] FROM $if_many
)
