-- # A small shop
-- Generated tables of its customers, orders, daily visits and reviews.
CREATE TABLE customers AS FROM duckmine_demo('customers');
CREATE TABLE orders AS FROM duckmine_demo('orders');
CREATE TABLE traffic AS FROM duckmine_demo('traffic');
CREATE TABLE reviews AS FROM duckmine_demo('reviews');

-- ## Who will leave, and why?
-- A model learns from 1,500 past customers, and scores the other 500.
CREATE TABLE past AS FROM customers WHERE id <= 1500;
CREATE TABLE present AS FROM customers WHERE id > 1500;
CREATE TABLE churn AS FROM train('past', ['*'], 'churned', exclude := ['id']);

WITH reasons AS (
    SELECT id, max_by(feature || ' is ' || value, contribution, 2) AS reasons
    FROM explain_predictions('present', 'churn', 'id') WHERE contribution > 0 GROUP BY id
)
SELECT id, probabilities['true'] AS risk, reasons
FROM predict('present', 'churn') JOIN reasons USING (id) ORDER BY risk DESC, id LIMIT 4;

-- ## How busy will the next four weeks be?
-- The band should hold nine days in ten.
WITH days AS (SELECT day, sum(visits) AS visits FROM traffic WHERE day < DATE '2026-11-01' GROUP BY day),
     both_parts AS (
         SELECT day, visits, 'so far' AS part FROM days WHERE day >= DATE '2026-09-01'
         UNION ALL BY NAME
         SELECT time AS day, forecast AS visits, lower, upper, 'forecast' AS part
         FROM forecast('days', 'visits', 'day', 28)
     )
FROM plot_line('both_parts', 'day', 'visits', color := 'part', lower := 'lower', upper := 'upper');

-- ## Who are the customers?
-- k-means finds four segments, numbered from the largest.
CREATE TABLE segments AS FROM kmeans('customers', ['age', 'income', 'visits'], k := 4, standardize := true);

FROM plot_scatter('segments', 'age', 'income', color := 'cluster');

-- The segments differ widely in churn, which the clustering never saw.
FROM plot_bar('segments', 'cluster', 'churned', statistic := 'mean');

-- ## What sells together?
-- A lift of 5 means that the consequent is five times as likely in a basket that holds the antecedent.
SELECT antecedent, consequent, count, confidence, lift
FROM assoc_rules('orders', 'product', basket := 'order_id', min_support := 0.03, redundant := false)
ORDER BY lift DESC, count DESC, antecedent LIMIT 6;

-- ## Which prices look wrong?
-- Each price is compared with others for the same product. An ordinary one scores about 1.
SELECT order_id, product, unit_price, reasons[1].typical AS typical, lof_score
FROM lof_score('orders', ['unit_price'], by := 'product', reasons := 1)
ORDER BY lof_score DESC, order_id LIMIT 6;

-- ## What do unhappy customers write about?
-- The reviews of one or two stars fall into three topics.
WITH unhappy AS (FROM reviews WHERE stars <= 2)
SELECT topic, topic_words[:6] AS words, count(*) AS reviews FROM topics('unhappy', 'body', 3) GROUP BY ALL ORDER BY topic;
