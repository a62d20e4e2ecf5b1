-- # A small shop
-- Three generated tables: 2,000 customers, the lines of 5,000 orders, and 600 reviews.
CREATE TABLE customers AS FROM duckmine_demo('customers');
CREATE TABLE orders AS FROM duckmine_demo('orders');
CREATE TABLE reviews AS FROM duckmine_demo('reviews');

-- ## Who are the customers?
-- k-means on z-scores finds four segments, numbered from the largest.
CREATE TABLE segments AS FROM kmeans('customers', ['age', 'income', 'visits'], k := 4, standardize := true);

FROM plot_scatter('segments', 'age', 'income', color := 'cluster');

-- The segments differ widely in churn, which the clustering never saw.
SELECT cluster, count(*) AS customers, round(avg(age)) AS age, round(avg(income)) AS income,
       round(avg(visits), 1) AS visits, round(avg(churned::INTEGER), 2) AS churn
FROM segments GROUP BY cluster ORDER BY cluster;

-- ## What sells together?
-- A lift of 5 means that the consequent is five times as likely in a basket that holds the antecedent.
SELECT antecedent, consequent, count, round(confidence, 2) AS confidence, round(lift, 1) AS lift
FROM assoc_rules('orders', 'product', basket := 'order_id', min_support := 0.03, redundant := false)
ORDER BY lift DESC, count DESC, antecedent LIMIT 6;

-- ## Which prices look wrong?
-- Each price is compared with others for the same product. An ordinary one scores about 1.
SELECT order_id, product, unit_price, median(unit_price) OVER (PARTITION BY product) AS usual,
       round(lof_score) AS lof_score
FROM lof_score('orders', ['unit_price'], by := 'product')
ORDER BY lof_score DESC, order_id LIMIT 6;

-- ## What do unhappy customers write about?
-- Words are stemmed, and stop words are left out.
SELECT word, count(*) AS uses
FROM (SELECT unnest(tokenize(body, stem := true, stopwords := true)) AS word FROM reviews WHERE stars <= 2)
GROUP BY word ORDER BY uses DESC, word LIMIT 6;

-- In a cloud of the same reviews, the commoner a word, the larger it is.
WITH unhappy AS (FROM reviews WHERE stars <= 2), words AS (FROM terms('unhappy', 'body', stopwords := true))
FROM plot_wordcloud('words', 'word', 'count');
