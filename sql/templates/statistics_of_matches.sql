-- What was learned from each group of a reference, under the source's groups that stand for it.
WITH __duckmine_learned AS MATERIALIZED ($statistics)
SELECT learned.* REPLACE (new_value AS grp)
FROM ($matches) JOIN __duckmine_learned learned ON learned.grp IS NOT DISTINCT FROM known_value
