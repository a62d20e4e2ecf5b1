-- # A small shop
-- Generated tables. The customers come as exports do: with -999 for an unknown age, and a fee that only leavers pay.
CREATE TABLE customers AS
SELECT * REPLACE (if(id % 40 = 0, -999, age) AS age), if(churned, id % 3 * 10, 0) AS fee FROM duckmine_demo('customers');

-- ## What is wrong with this table?
SELECT feature, strength, warnings FROM column_profile('customers', target := 'churned') WHERE len(warnings) > 0;

-- ## Who will leave, and why?
-- With that put right, a model learns from 1,500 past customers, and scores the other 500. There is nothing to tune.
CREATE TABLE past AS SELECT * REPLACE (nullif(age, -999) AS age) FROM customers WHERE id <= 1500;
CREATE TABLE present AS SELECT * REPLACE (nullif(age, -999) AS age) FROM customers WHERE id > 1500;
CREATE TABLE churn AS FROM train('past', ['*'], 'churned', exclude := ['id', 'fee']);

WITH reasons AS (
    SELECT id, max_by(feature || ' is ' || value, contribution, 2) AS reasons
    FROM explain_predictions('present', 'churn', 'id') WHERE contribution > 0 GROUP BY id
)
SELECT id, probabilities['true'] AS risk, reasons
FROM predict('present', 'churn') JOIN reasons USING (id) ORDER BY risk DESC, id LIMIT 4;

-- ## What will each customer bring next year?
-- From a plain list of purchases. `p_active` is the chance that the customer has not left.
WITH purchases AS (FROM duckmine_demo('purchases'))
SELECT customer, purchases, round(p_active, 2) AS p_active, round(expected_value) AS expected_value
FROM lifetime_value('purchases', 'customer_id', 'bought_on', 'amount', INTERVAL 1 YEAR) ORDER BY customer LIMIT 4;

-- ## How busy will the next four weeks be?
-- The band should hold nine days in ten.
WITH traffic AS (FROM duckmine_demo('traffic')),
     days AS (SELECT day, sum(visits) AS visits FROM traffic WHERE day < DATE '2026-11-01' GROUP BY day),
     both_parts AS (
         SELECT day, visits, 'so far' AS part FROM days WHERE day >= DATE '2026-09-01'
         UNION ALL BY NAME
         SELECT time AS day, forecast AS visits, lower, upper, 'forecast' AS part
         FROM forecast('days', 'visits', 'day', 28)
     )
FROM plot_line('both_parts', 'day', 'visits', color := 'part', lower := 'lower', upper := 'upper');

-- ## Why did fewer visitors buy in June?
-- Of all segments, these explain the fall: one stopped buying, and one that seldom buys has grown.
WITH checkouts AS (FROM duckmine_demo('checkouts'))
SELECT conditions, size_before, size_after, value_before AS bought_in_may, value_after AS bought_in_june
FROM drivers('checkouts', ['device', 'country', 'channel', 'age'], 'bought', 'in_june') ORDER BY rank;

-- ## What sells together?
-- A lift of 5 means that the consequent is five times as likely in a basket that holds the antecedent.
WITH orders AS (FROM duckmine_demo('orders'))
SELECT antecedent, consequent, count, confidence, lift
FROM assoc_rules('orders', 'product', basket := 'order_id', min_support := 0.03, redundant := false)
ORDER BY lift DESC, count DESC, antecedent LIMIT 4;

-- ## What do unhappy customers write about?
WITH unhappy AS (FROM duckmine_demo('reviews') WHERE stars <= 2)
SELECT topic, topic_words[:6] AS words, count(*) AS reviews FROM topics('unhappy', 'body', 3) GROUP BY ALL ORDER BY topic;
