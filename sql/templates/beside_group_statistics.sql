SELECT source.* EXCLUDE (__duckmine_row, __duckmine_group), statistics.context AS __duckmine_context
FROM (SELECT row_number() OVER () AS __duckmine_row, $key AS __duckmine_group, * FROM __duckmine_source) source
LEFT JOIN (SELECT grp, learned AS context FROM ($statistics) learned) statistics
    ON source.__duckmine_group IS NOT DISTINCT FROM statistics.grp
ORDER BY source.__duckmine_row ASC
