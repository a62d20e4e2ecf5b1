-- Looks for the rules' items inside those of the baskets that match none.
(
    SELECT count($refusal) = 0
    FROM (
        SELECT item
        FROM (
            SELECT item::VARCHAR AS item, unnest(regexp_split_to_array(item::VARCHAR, '[\s''"]*[][,;|\t$equals][\s''"]*')) AS piece
            FROM (SELECT item FROM __duckmine_supports EXCEPT SELECT bought FROM __duckmine_matched)
        )
        WHERE piece IN (SELECT item::VARCHAR FROM __duckmine_rule_items) AND NOT list_contains($names::VARCHAR[], piece)
        GROUP BY item
        HAVING count(*) >= $least
    )
)
