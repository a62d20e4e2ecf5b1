-- Items are looked up before the join to the groups, which would copy the whole list of them for every row.
WITH $ctes
SELECT $keys mined.* EXCLUDE (__duckmine_group)
FROM (SELECT answers.__duckmine_group, $columns FROM ($answers) answers) mined
$key_join
