-- Python has given a ticket for each batch. Run the step once, on all the tickets.
SELECT unnest(answer.result, max_depth := 2)
FROM (
    SELECT $step($call, $key, list(__duckmine_ticket) FILTER (__duckmine_ticket > 0), ($context)) AS answer
    FROM $collected
)
WHERE CASE WHEN answer.error IS NULL THEN true ELSE error(answer.error) END
