-- # What sells together
--
-- A shop has nearly 5,000 orders, stored with one row for each product in an order. Which products are bought together,
-- and what should the till suggest next?

CREATE OR REPLACE TABLE orders AS FROM duckmine_demo('orders');

SELECT order_id, store, list(product ORDER BY product) AS products
FROM orders
GROUP BY ALL
ORDER BY order_id
LIMIT 5;

-- Most orders hold a handful of products.

WITH baskets AS (SELECT order_id, count(DISTINCT product) AS products FROM orders GROUP BY order_id)
FROM plot_histogram('baskets', 'products', title := 'Products in an order');

-- ## Common combinations
--
-- The support of an itemset is the share of orders that hold all of it. A maximal itemset is part of no larger
-- frequent one, so a few of them sum up a long list. These are the largest in at least 3% of orders.

SELECT items, count, round(support, 3) AS support
FROM itemsets('orders', 'product', basket := 'order_id', min_support := 0.03, kind := 'maximal')
ORDER BY size DESC, count DESC, items
LIMIT 8;

-- ## Rules
--
-- Milk and bread meet often only because each is popular. A rule asks more. Its confidence is the share of orders
-- with the antecedent that also hold the consequent, and its lift is how many times more often that happens than by
-- chance. Rules that say no more than a shorter one are left out.

CREATE OR REPLACE TABLE rules AS
FROM assoc_rules('orders', 'product', basket := 'order_id', min_support := 0.02, min_confidence := 0.4,
                 min_lift := 1.5, redundant := false);

SELECT antecedent, consequent, count, round(confidence, 2) AS confidence, round(lift, 1) AS lift
FROM rules
ORDER BY rules.lift DESC, antecedent
LIMIT 10;

-- The strongest rules trace four errands: breakfast, a pasta dinner, snacks and baking. Each point below is a rule,
-- and the darkest have the highest lift.

FROM plot_scatter('rules', 'support', 'confidence', color := 'lift', title := 'All rules');

-- ## What leads to beer, store by store
--
-- With no support threshold to guess, here are the two most frequent rules that end in beer in each store.

SELECT store, antecedent, count, round(confidence, 2) AS confidence, round(lift, 1) AS lift
FROM assoc_rules('orders', 'product', basket := 'order_id', consequent := ['beer'], most_frequent := 2,
                 by := 'store')
ORDER BY store, count DESC, antecedent;

-- ## What to suggest
--
-- Three shoppers are at the till. Each is offered up to two products that they lack, by the most confident rule
-- that their basket meets.

CREATE OR REPLACE TABLE at_the_till AS
FROM (VALUES ('Ada', 'pasta'), ('Ada', 'milk'), ('Ben', 'flour'), ('Ben', 'sugar'), ('Cleo', 'jam')) t(shopper, product);

SELECT basket AS shopper, rank, item, round(confidence, 2) AS confidence, round(lift, 1) AS lift
FROM recommend('at_the_till', 'product', 'rules', basket := 'shopper', top := 2);
