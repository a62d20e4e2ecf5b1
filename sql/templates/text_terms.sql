-- Each batch sends partial sums, with a row for each spelling.
WITH $ctes
SELECT $keys counted.* EXCLUDE (__duckmine_group)
FROM (
    SELECT __duckmine_group, term, arg_min(word, (-count, word)) AS word,
           sum(count)::BIGINT AS count, sum(documents)::BIGINT AS documents
    FROM (
        SELECT __duckmine_group, term, word, sum(count) AS count, sum(documents) AS documents
        FROM ($partial_sums) GROUP BY __duckmine_group, term, word
    )
    GROUP BY __duckmine_group, term
) counted $join_groups
ORDER BY counted.__duckmine_group ASC, counted.count DESC, counted.term ASC
