-- Python has given a ticket for each batch. Run the step once, on all the tickets. A result too large to hold waits
-- on disk, and is fetched in pages of a few rows, a batch of pages at a time.
SELECT unnest(CASE WHEN page = 0 THEN answer.result ELSE $step($key, answer.ticket, page).result END, max_depth := 2)
FROM (
    SELECT answer, unnest(answer.pages) AS page
    FROM (
        SELECT $step($key, tickets, $call, ($context)) AS answer
        FROM (SELECT list(__duckmine_ticket ORDER BY $order ASC) AS tickets FROM $collected WHERE __duckmine_ticket > 0),
             -- In a correlated subquery DuckDB would send the rows once for each outer row, all mixed. This makes it refuse.
             (SELECT current_query_id()) POSITIONAL JOIN (SELECT 1)
    )
    WHERE CASE WHEN answer.error IS NULL THEN true ELSE error(answer.error) END
)
