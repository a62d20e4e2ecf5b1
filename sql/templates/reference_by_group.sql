WITH __duckmine_reference AS MATERIALIZED ($rows)
SELECT list($sent)
FROM (
    SELECT reference.*, keys.__duckmine_group
    FROM ($matches) matched
    JOIN ($groups) keys ON keys.value IS NOT DISTINCT FROM matched.new_value
    JOIN __duckmine_reference reference ON reference.__duckmine_key IS NOT DISTINCT FROM matched.known_value
)
