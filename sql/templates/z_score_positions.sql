-- A list of the statistics of each position of a list column, for the group `columns.grp`.
WITH entries AS (
    SELECT {of: grp, position: generate_subscripts($list, 1)} AS grp, unnest($list) AS x FROM __duckmine_input
)
SELECT list(positions ORDER BY grp.position ASC) FROM ($statistics) positions WHERE grp.of IS NOT DISTINCT FROM columns.grp
