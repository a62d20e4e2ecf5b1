-- `listed` has the recommendations, and `chosen` what the users went on to take. Each user counts equally.
WITH listed AS MATERIALIZED (
    SELECT grp, "user", item, min(rank) AS rank
    FROM __duckmine_input
    WHERE "user" IS NOT NULL AND item IS NOT NULL
      AND CASE WHEN rank < 1 OR rank <> floor(rank) THEN $bad_rank ELSE rank <= $top END
    GROUP BY grp, "user", item
),
chosen AS MATERIALIZED (
    SELECT DISTINCT * FROM (SELECT $chosen FROM $actual) WHERE "user" IS NOT NULL AND item IS NOT NULL
),
group_keys AS MATERIALIZED ($groups),
wanted AS MATERIALIZED (
    SELECT DISTINCT group_keys.grp, "user", item
    FROM chosen JOIN group_keys ON chosen.grp IS NOT DISTINCT FROM chosen_grp
),
-- The same in the spelling of `chosen`, less the items that nobody took.
offered AS MATERIALIZED (
    SELECT group_keys.grp, users.known_value AS "user", items.known_value AS item, min(rank) AS rank
    FROM listed
    JOIN group_keys ON listed.grp IS NOT DISTINCT FROM listed_grp
    JOIN ($items) items ON listed.item = items.new_value
    LEFT JOIN ($users) users ON listed."user" = users.new_value
    GROUP BY ALL
),
each_user AS MATERIALIZED (
    SELECT wanted.grp, count(*) AS taken, count(rank) AS hits, coalesce(sum(1 / log2(1 + rank)), 0) AS gain
    FROM wanted LEFT JOIN offered
      ON wanted.grp IS NOT DISTINCT FROM offered.grp AND wanted."user" = offered."user" AND wanted.item = offered.item
    GROUP BY wanted.grp, wanted."user"
),
ideal AS (
    SELECT taken, list_sum(list_transform(range(least(taken, $top)), lambda place: 1 / log2(2 + place))) AS best_gain
    FROM (SELECT DISTINCT taken FROM each_user)
),
figures AS (
    SELECT grp, count(*) AS users, avg((hits > 0)::DOUBLE) AS hit_rate, avg(hits::DOUBLE / taken) AS recall,
           avg(gain / best_gain) AS ndcg
    FROM each_user JOIN ideal USING (taken)
    GROUP BY grp
),
covered AS (
    SELECT taken.grp, avg((shown.item IS NOT NULL)::DOUBLE) AS coverage
    FROM (SELECT DISTINCT grp, item FROM wanted) taken
    LEFT JOIN (SELECT DISTINCT grp, item FROM offered) shown
      ON taken.grp IS NOT DISTINCT FROM shown.grp AND taken.item = shown.item
    GROUP BY taken.grp
)
-- With no recommendations at all there is nothing to judge.
SELECT figures.grp, users, if(is_judged, hit_rate, NULL) AS hit_rate, if(is_judged, recall, NULL) AS recall,
       if(is_judged, ndcg, NULL) AS ndcg, if(is_judged, coverage, NULL) AS coverage
FROM figures JOIN covered ON figures.grp IS NOT DISTINCT FROM covered.grp,
     (SELECT count(*) > 0 AS is_judged FROM listed)
WHERE (SELECT count($tied) = 0 FROM (SELECT "user" FROM listed GROUP BY grp, "user", rank HAVING count(*) > 1))
