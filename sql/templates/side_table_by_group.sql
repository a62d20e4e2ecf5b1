(
    WITH __duckmine_side AS MATERIALIZED (FROM $rows)
    SELECT side.*, keys.__duckmine_group
    FROM ($matches) matched
    JOIN ($groups) keys ON keys.value IS NOT DISTINCT FROM matched.new_value
    JOIN __duckmine_side side ON side.__duckmine_key IS NOT DISTINCT FROM matched.known_value
)
