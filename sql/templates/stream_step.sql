FROM (SELECT * $unwanted, $answer AS __duckmine_result FROM $relation)
WHERE CASE WHEN __duckmine_result.error IS NULL THEN true ELSE error(__duckmine_result.error) END
