WITH $ctes
SELECT keys.* EXCLUDE (__duckmine_group), $columns
FROM (SELECT *, row_number() OVER () AS __duckmine_row FROM ($answers)) answers
JOIN __duckmine_groups keys USING (__duckmine_group)
ORDER BY answers.__duckmine_row ASC
