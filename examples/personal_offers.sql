-- # What should each customer be offered?
--
-- A shop has a year of orders. This study makes a list for each customer from the first nine months, and checks it
-- against what they bought for the first time in the last three.
CREATE OR REPLACE TEMP TABLE orders AS FROM duckmine_demo('orders');
CREATE OR REPLACE TEMP TABLE earlier AS FROM orders WHERE ordered_on < '2026-10-01';
CREATE OR REPLACE TEMP TABLE later AS
FROM orders SEMI JOIN earlier USING (customer_id) ANTI JOIN earlier USING (customer_id, product);

-- ## Three offers for everyone
--
-- Each offer names the customer's own product that counted most for it.
CREATE OR REPLACE TEMP TABLE personal AS
FROM recommend_for('earlier', 'product', 'customer_id', top := 3, time := 'ordered_on');

FROM personal ORDER BY "user", rank LIMIT 9;

-- ## Are they better than something simpler?
--
-- One rival offers the best sellers that a customer lacks. The other applies association rules to each history.
CREATE OR REPLACE TEMP TABLE best_sellers AS
SELECT customer_id AS "user", product AS item,
       row_number() OVER (PARTITION BY customer_id ORDER BY buyers DESC, product) AS rank
FROM (SELECT DISTINCT customer_id FROM earlier)
CROSS JOIN (SELECT product, count(DISTINCT customer_id) AS buyers FROM earlier GROUP BY product)
ANTI JOIN earlier USING (customer_id, product);

CREATE OR REPLACE TEMP TABLE rules AS FROM assoc_rules('earlier', 'product', basket := 'order_id');

-- The hit rate is the share of customers who went on to buy one of their three offers. This shop's customers have no
-- lasting tastes, so the personal lists have little to go on: they do about as well as the best sellers. Rules do far worse.
WITH offers AS (
    SELECT 'personal' AS method, "user", item, rank FROM personal
    UNION ALL SELECT 'best sellers', * FROM best_sellers
    UNION ALL SELECT 'rules', basket, item, rank FROM recommend('earlier', 'product', 'rules', basket := 'customer_id')
)
FROM recommendation_metrics('offers', 'later', 'product', 'customer_id', top := 3, by := 'method') ORDER BY ndcg DESC;

-- ## What goes with the basket at the till?
--
-- Within one order products do go together. With each order as the user, and one product in five hidden, the personal
-- lists find the hidden ones.
CREATE OR REPLACE TEMP TABLE hidden AS FROM orders WHERE md5_number(order_id || product) % 5 = 0;

WITH seen AS (FROM orders ANTI JOIN hidden USING (order_id, product)),
     offers AS (FROM recommend_for('seen', 'product', 'order_id', top := 3))
FROM recommendation_metrics('offers', 'hidden', 'product', 'order_id', top := 3);
