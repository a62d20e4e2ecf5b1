-- An offer is one item of one rule's consequent. They are numbered from the best down within each group.
__duckmine_offers AS MATERIALIZED (
    SELECT *, row_number() OVER (
        ORDER BY group_number ASC, confidence DESC NULLS LAST, lift DESC NULLS LAST, item ASC
    ) - 1 AS offer
    FROM (
        SELECT $rule_group AS group_number, rules.antecedent AS antecedent, unnest(rules.consequent) AS item,
               nullif(rules.confidence::DOUBLE, 'nan') AS confidence, nullif(rules.lift::DOUBLE, 'nan') AS lift
        FROM $rules rules
    )
    WHERE item IS NOT NULL AND CASE WHEN len(antecedent) = 0 THEN $no_antecedent ELSE len(antecedent) > 0 END
),
__duckmine_conditions AS (SELECT group_number, offer, unnest(antecedent) AS item FROM __duckmine_offers),
__duckmine_rule_items AS MATERIALIZED (
    SELECT group_number, item FROM __duckmine_offers UNION SELECT group_number, item FROM __duckmine_conditions
),
__duckmine_supports AS MATERIALIZED (
    SELECT $group AS group_number, item, count(*) AS lines FROM __duckmine_lines WHERE item IS NOT NULL GROUP BY ALL
),
__duckmine_matched AS MATERIALIZED (
    SELECT supports.group_number, supports.item AS bought, known_value AS item, lines
    FROM __duckmine_supports supports JOIN ($matches) matched ON supports.item = new_value
),
__duckmine_items AS MATERIALIZED (
    SELECT group_number, item, coalesce(lines, 0) AS lines,
           row_number() OVER (ORDER BY group_number ASC, lines ASC NULLS FIRST, item ASC) - 1 AS number
    FROM __duckmine_rule_items
    LEFT JOIN (SELECT group_number, item, sum(lines)::BIGINT AS lines FROM __duckmine_matched GROUP BY ALL)
    USING (group_number, item)
    WHERE $checked
),
-- The baskets' own items, under the numbers of the rules' items that they stand for.
__duckmine_bought AS MATERIALIZED (
    SELECT group_number, bought AS item, number FROM __duckmine_matched JOIN __duckmine_items USING (group_number, item)
),
__duckmine_coded_offers AS (
    SELECT offer, offered.number AS item, antecedent_numbers AS antecedent
    FROM __duckmine_offers
    JOIN __duckmine_items offered USING (group_number, item)
    JOIN (
        SELECT offer, list(number ORDER BY number ASC) AS antecedent_numbers
        FROM __duckmine_conditions needed
        JOIN __duckmine_items items
          ON items.group_number = needed.group_number AND items.item IS NOT DISTINCT FROM needed.item
        GROUP BY offer
    ) USING (offer)
)
