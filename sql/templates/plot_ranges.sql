-- Four ranges of a column that hold as many rows each and share a fifth of them with the next, as R's
-- co.intervals(x, 4, 0.2). The rows that are not cut, being NULL or of a column with few values, meet a NULL range.
JOIN (
    WITH counts AS (
        SELECT $column AS value, count(*) AS n FROM __duckmine_rows WHERE $column IS NOT NULL GROUP BY ALL
    ), totals AS (
        SELECT sum(n) / 3.4::DOUBLE AS size FROM counts HAVING count(*) > $few
    ), places AS (
        SELECT value, sum(n) OVER (ORDER BY value ASC ROWS UNBOUNDED PRECEDING) AS place FROM counts
    ), ranges AS (
        SELECT DISTINCT {low: min(value) FILTER (place >= round(1 + 0.8 * part * size)),
                         high: min(value) FILTER (place >= round(size + 0.8 * part * size))} AS span
        FROM places, totals, range(4) parts(part)
        GROUP BY part
    )
    SELECT count(*) > 0 AS ${column}_is_cut, unnest(list_append(list(span), NULL)) AS ${column}_range FROM ranges
) ON CASE WHEN ${column}_range IS NULL THEN $column IS NULL OR NOT ${column}_is_cut
          ELSE $column BETWEEN ${column}_range.low AND ${column}_range.high END
