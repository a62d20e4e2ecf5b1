-- Summarise the rows of each panel and level, number those in their sort order, and draw.
WITH __duckmine_rows AS MATERIALIZED (SELECT $inputs FROM $source),
     __duckmine_input AS (SELECT $key AS grp, __duckmine_rows.* FROM __duckmine_rows $ranges WHERE $complete),
     __duckmine_numbered AS (SELECT $marks FROM ($query)),
     __duckmine_marks AS MATERIALIZED (FROM __duckmine_numbered QUALIFY CASE $refusals ELSE true END)
FROM ($step)
