-- Python has given a ticket for each batch. Run the step once, on all the tickets, and fetch its result by pages.
SELECT unnest($step($key, ticket, page).result, max_depth := 2)
FROM (
    SELECT ticket, $page AS page
    FROM (
        SELECT answer.ticket, unnest(range(answer.pages)) AS number
        FROM (
            SELECT $step($key, tickets, $call, ($context)) AS answer
            FROM (SELECT list(__duckmine_ticket ORDER BY $order ASC) AS tickets FROM $collected WHERE __duckmine_ticket > 0),
                 -- In a correlated subquery DuckDB would send the rows once for each outer row, all mixed. This makes it refuse.
                 (SELECT current_query_id()) POSITIONAL JOIN (SELECT 1)
        )
        WHERE CASE WHEN answer.error IS NULL THEN true ELSE error(answer.error) END
    )
)
