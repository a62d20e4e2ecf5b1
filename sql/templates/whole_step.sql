-- Python has given a ticket for each batch. Submit them all as one fit, poll it until it ends, and fetch its pages.
SELECT unnest($fetch($key, ticket, page), max_depth := 2)
FROM (
    SELECT ticket, $page AS page
    FROM (
        SELECT ticket, unnest(range(polled.pages)) AS number
        FROM (
            -- Each 2,048 rows of the range make one poll, and all polls are one task, which no other work can delay.
            FROM (
                SELECT ticket, $poll($key, ticket) AS polled
                FROM range(1_000_000_000_000), (
                    SELECT $submit($key, '$fetch', tickets, $call, $tables) AS ticket
                    FROM (
                        SELECT list(__duckmine_ticket ORDER BY $order ASC) AS tickets
                        FROM $collected WHERE __duckmine_ticket > 0
                    ),
                    -- DuckDB refuses this join in a correlated subquery, which is a sooner error than Python's.
                    (SELECT current_query_id()) POSITIONAL JOIN (SELECT 1)
                )
            )
            WHERE CASE WHEN polled.error IS NULL THEN polled.pages >= 0 ELSE error(polled.error) END
            LIMIT 1
        )
    )
)
