-- Python gives each pattern's labels in one list, and the places where its steps begin and end.
WITH $ctes
SELECT $keys mined.* EXCLUDE (__duckmine_group)
FROM (
    SELECT answers.__duckmine_group, $columns
    FROM (SELECT *, list_select((FROM __duckmine_levels), labels) AS items FROM ($answers)) answers
) mined
$key_join
