-- Hand every batch to Python for a ticket, then run the step once on all the tickets.
SELECT unnest(answer.result, max_depth := 2)
FROM (
    SELECT $step($call, $key, list(ticket) FILTER (ticket IS NOT NULL)) AS answer
    FROM (SELECT $collect($key, $memory_limit::UBIGINT, $columns) AS ticket FROM $relation)
)
WHERE CASE WHEN answer.error IS NULL THEN true ELSE error(answer.error) END
