(
    SELECT count($refusal) = 0
    FROM (
        SELECT min(spelling) AS one, max(spelling) AS other
        FROM (SELECT DISTINCT $value::VARCHAR AS spelling FROM $rows)
        GROUP BY $folded
        HAVING count(*) > 1
    )
)
