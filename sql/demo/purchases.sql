-- Two years of purchases by 1,200 customers. Each buys at a pace of their own until, unseen, they leave for good.
WITH customers AS (
    SELECT range::INTEGER AS customer_id,
           (md5_number_upper('joined' || customer_id) % 500)::INTEGER AS joined,
           0.02 + 0.2 * (md5_number_lower('joined' || customer_id) / 2 ^ 64) ^ 2 AS pace,
           -600 * ln(1 - md5_number_upper('stays' || customer_id) / 2 ^ 64) AS stays,
           15 + md5_number_lower('stays' || customer_id) % 60 AS usual_amount
    FROM range(1, 1201)
)
SELECT customer_id,
       DATE '2025-01-01' + day::INTEGER AS bought_on,
       round(usual_amount * (0.5 + md5_number_lower(customer_id || '/' || day) / 2 ^ 64), 2) AS amount
FROM customers, unnest(range(joined, least(joined + floor(stays)::INTEGER + 1, 730))) days(day)
WHERE day = joined OR md5_number_upper(customer_id || '/' || day) / 2 ^ 64 < pace
ORDER BY bought_on, customer_id
