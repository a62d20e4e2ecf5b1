-- A bar for each category and colour. Each panel keeps the categories whose bars are longest, whatever their sign.
WITH bars AS (
    SELECT grp, $panel AS own_panel, category, $total AS total, count(*) AS n, $spread
    FROM __duckmine_input
    GROUP BY grp, category
), weighted AS (
    SELECT *, total * if($is_mean, n / sum(n) OVER (PARTITION BY own_panel, category)::DOUBLE, 1) AS part FROM bars
), categories AS (
    -- `net` is the statistic of the category over all its colours.
    SELECT *, format('{:.11e}', sum(part) OVER own)::DOUBLE AS net,
           format('{:.11e}', sum(abs(part)) OVER own)::DOUBLE AS gross
    FROM weighted
    WINDOW own AS (PARTITION BY own_panel, category)
), ranked AS (
    SELECT *, dense_rank() OVER (PARTITION BY own_panel ORDER BY gross DESC, category ASC NULLS LAST) AS rank
    FROM categories
), shown AS (
    SELECT *, max(rank) OVER (PARTITION BY own_panel) AS categories FROM ranked QUALIFY rank <= $most_bars
)
SELECT grp, dense_rank() OVER (PARTITION BY own_panel ORDER BY $order category ASC NULLS LAST) AS place,
       category::VARCHAR AS name, total, n, categories, $spread_names
FROM shown
