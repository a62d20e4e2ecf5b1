-- The count of each pair of labels, where a predicted label is spelled as the actual one that it stands for.
WITH counted AS MATERIALIZED (SELECT grp, actual, predicted, count(*) AS count FROM __duckmine_input GROUP BY ALL),
cells AS MATERIALIZED (
    SELECT grp, actual, predicted, actual = predicted AS correct, sum(count)::BIGINT AS count
    FROM (SELECT grp, $actual AS actual, $predicted AS predicted, count FROM counted LEFT JOIN ($matches) ON predicted = new_value)
    WHERE $checked
    GROUP BY ALL
)
FROM ($query)
