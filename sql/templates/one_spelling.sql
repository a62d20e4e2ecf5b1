-- Two spellings are two classes only if both are predicted, as the letters 'a' and 'A' may be.
(
    SELECT count($refusal) = 0
    FROM (
        SELECT min(actual::VARCHAR) AS one, max(actual::VARCHAR) AS other
        FROM (SELECT DISTINCT actual FROM counted)
        GROUP BY $folded
        HAVING count(*) > 1 AND count(*) > count_if(actual::VARCHAR IN (SELECT predicted::VARCHAR FROM counted))
    )
)
