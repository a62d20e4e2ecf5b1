-- A row for each customer, with days as whole numbers. A day counts as one purchase, unless it has only returns.
WITH days AS (
    SELECT grp, customer, day, sum(amount) AS amount, max(amount) > 0 OR min(amount) = 0 AS is_purchase
    FROM __duckmine_input
    WHERE customer IS NOT NULL AND amount IS NOT NULL AND day <= coalesce($until, day)
    GROUP BY grp, customer, day
), customers AS (
    SELECT grp, customer, count(*) FILTER (is_purchase) AS purchases, sum(amount) AS net, sum(greatest(amount, 0)) AS gross,
           min(day) FILTER (is_purchase) AS first_day, max(day) FILTER (is_purchase) AS last_day, max(day) AS last_seen,
           arg_min(greatest(amount, 0), day) FILTER (is_purchase) AS first_amount
    FROM days
    GROUP BY grp, customer
), ends AS (
    SELECT *, $horizon AS horizon
    FROM (SELECT grp, coalesce($until, max(last_seen)) AS until FROM customers GROUP BY grp)
)
SELECT $keys
       {'customer': customer, 'purchases': purchases, 'net': net, 'gross': gross, 'first_amount': first_amount,
        'age': until - first_day, 'silence': until - last_day, 'horizon': horizon} AS __duckmine_history
FROM customers JOIN ends ON customers.grp IS NOT DISTINCT FROM ends.grp
ORDER BY customers.grp ASC NULLS LAST, customer ASC
