-- A CASE hands on the first try as it is, where coalesce would copy it.
FROM (
    SELECT * EXCLUDE (__duckmine_answer),
           CASE WHEN __duckmine_answer.later IS NULL THEN __duckmine_answer ELSE $when_done END AS __duckmine_result
    FROM (
        SELECT * EXCLUDE (__duckmine_try $unwanted),
               CASE WHEN __duckmine_try IS NULL THEN $second_try ELSE __duckmine_try END AS __duckmine_answer
        FROM (SELECT *, CASE WHEN $needed THEN $first_try ELSE {error: NULL}::$type END AS __duckmine_try FROM $relation)
    )
)
WHERE CASE WHEN __duckmine_result.error IS NULL THEN true ELSE error(__duckmine_result.error) END
