-- # The life of a churn model
-- One model is trained, checked, explained and published. A month later, its input has changed.
CREATE OR REPLACE TABLE history AS
WITH known AS (FROM duckmine_demo('customers') WHERE id <= 1400)
FROM folds('known', test := 0.3, stratify := 'churned');

CREATE OR REPLACE TABLE training AS SELECT * EXCLUDE (is_test) FROM history WHERE NOT is_test;
CREATE OR REPLACE TABLE testing AS SELECT * EXCLUDE (is_test) FROM history WHERE is_test;
CREATE OR REPLACE TABLE current_customers AS SELECT * EXCLUDE (churned) FROM duckmine_demo('customers') WHERE id > 1400;

-- ## Train
-- A hundred small trees are few enough to publish as plain SQL.
CREATE OR REPLACE TABLE churn AS
FROM train('training', ['*'], 'churned', exclude := ['id'], options := {rounds: 100, leaves: 4, learning_rate: 0.05});

-- On customers that it has not seen, `recall` is the share of the leavers among the fifth that score highest.
WITH scored AS (SELECT churned, probabilities['true'] AS risk FROM predict('testing', 'churn'))
SELECT auc, recall FROM ranking_metrics('scored', 'churned', 'risk', depth := 0.2);

-- ## Explain
-- The model loses most when visits are shuffled.
FROM importance('churn', reference := 'testing');

-- Each customer's score is a sum, so the largest parts of it are the reasons to give to whoever makes the call.
CREATE OR REPLACE TABLE reasons AS
SELECT id, max_by(feature || ' is ' || coalesce(value, 'missing'), contribution, 2) AS reasons
FROM explain_predictions('current_customers', 'churn', 'id') WHERE contribution > 0 GROUP BY id;

CREATE OR REPLACE VIEW risk AS
SELECT id, region, visits, probabilities['true'] AS risk FROM predict('current_customers', 'churn');

FROM risk JOIN reasons USING (id) ORDER BY risk DESC, id LIMIT 5;

-- Contributions also show the shape of an effect. Risk falls quickly over the first visits.
WITH effects AS (
    SELECT value::INTEGER AS visits, contribution
    FROM explain_predictions('current_customers', 'churn', 'id') WHERE feature = 'visits'
)
FROM plot_scatter('effects', 'visits', 'contribution');

-- ## Publish
-- Run this script with `--db shop.duckdb`, and then `duckmine export shop.duckdb dashboards.duckdb current_customers risk reasons`.
-- In the export, `risk` is a live view that needs no duckmine, and scores customers as they are added.
--
-- ## Check next month
-- Today's customers are like those that the model learned from.
FROM drift('current_customers', 'churn');

-- A month on, a web shop has opened, people visit less, and a feed has lost a fifth of the incomes.
CREATE OR REPLACE TABLE next_month AS
SELECT * REPLACE (
    if(id % 8 = 0, 'web', region) AS region,
    greatest(1, visits - 2) AS visits,
    if(id % 5 = 0, NULL, income) AS income
)
FROM current_customers;

FROM drift('next_month', 'churn');

-- All three are flagged before anyone knows who will leave. Mend the feed, and train again once the new outcomes are in.
