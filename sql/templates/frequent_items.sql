__duckmine_items AS MATERIALIZED (
    SELECT *,
           row_number() OVER (ORDER BY group_number ASC, lines ASC, item ASC) - 1 AS number,
           $label AS label
    FROM (SELECT *, $in_antecedent AS in_antecedent, $in_consequent AS in_consequent FROM __duckmine_supports)
    JOIN __duckmine_totals USING (group_number)
    WHERE $frequent AND (in_antecedent OR in_consequent) AND $checked
),
-- Results hold labels. Unless the items are integers, labels index this list, so that Python never sees the type.
__duckmine_levels AS (SELECT list(item ORDER BY label ASC) FROM (SELECT DISTINCT item, label FROM __duckmine_items))
