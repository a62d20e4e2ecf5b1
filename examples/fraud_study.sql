-- # Which sales reports should be inspected?
-- Salespeople report what they sold, and a few misstate the value. A quarter of these generated reports have been
-- inspected. With time to check only one report in ten, which ranking finds the most fraud?
CREATE OR REPLACE TABLE reports AS
WITH priced AS (SELECT *, value / quantity AS unit_price FROM duckmine_demo('sales_reports'))
FROM folds('priced', test := 0.3, stratify := 'inspection');

SELECT is_test, inspection, count(*) AS reports FROM reports GROUP BY ALL ORDER BY ALL;

-- ## Odd prices, with no labels
-- Each price is compared with others for the same product, by three outlier scores. The box-plot rule learns from the
-- training rows. The other two, LOF and ORh, use no labels, so they may see all prices.
CREATE OR REPLACE TABLE scored AS
WITH known AS (FROM reports WHERE NOT is_test AND inspection IS DISTINCT FROM 'fraud'),
     boxed AS (FROM boxplot_score('reports', 'unit_price', reference := 'known', by := 'product')),
     compared AS (FROM lof_score('boxed', ['unit_price'], k := 7, by := 'product'))
FROM orh_score('compared', ['unit_price'], by := 'product');

SELECT report, product, unit_price, boxplot_score, lof_score, orh_score, inspection
FROM scored ORDER BY boxplot_score DESC LIMIT 5;

-- Fraudulent prices lie much further from the usual one for their product. NULL stands for the uninspected reports.
WITH distances AS (SELECT inspection, log10(1 + boxplot_score) AS log_distance FROM scored)
FROM plot_box('distances', 'log_distance', category := 'inspection');

-- ## Learning from inspections
-- Classifiers can also learn who tends to cheat. Fraud is rare, so `balance` weights the two classes equally.
-- Self-training adds the uninspected reports that the model is sure about. With no method, `train` uses gradient
-- boosting, which here weighs all three outlier scores.
CREATE OR REPLACE TABLE training AS FROM scored WHERE NOT is_test;
CREATE OR REPLACE TABLE testing AS FROM scored WHERE is_test AND inspection IS NOT NULL;

CREATE OR REPLACE TABLE bayes AS
FROM train('training', ['salesperson', 'boxplot_score'], 'inspection', 'naive_bayes', options := {balance: true});

CREATE OR REPLACE TABLE boosted AS
FROM train('training', ['salesperson', 'boxplot_score'], 'inspection', 'adaboost', options := {balance: true});

CREATE OR REPLACE TABLE gradient_boosted AS
FROM train('training', ['salesperson', 'boxplot_score', 'lof_score', 'orh_score'], 'inspection');

CREATE OR REPLACE TABLE self_trained AS
FROM train('training', ['salesperson', 'boxplot_score'], 'inspection', 'naive_bayes', options := {self_train: 0.99});

-- ## The hold-out test
-- Every method ranks the inspected test reports, and the top tenth is checked.
CREATE OR REPLACE TABLE rankings AS
SELECT 'box-plot rule' AS method, inspection, boxplot_score AS score FROM testing
UNION ALL SELECT 'LOF', inspection, lof_score FROM testing
UNION ALL SELECT 'ORh', inspection, orh_score FROM testing
UNION ALL SELECT 'naive Bayes', inspection, probabilities['fraud'] FROM predict('testing', 'bayes')
UNION ALL SELECT 'AdaBoost', inspection, probabilities['fraud'] FROM predict('testing', 'boosted')
UNION ALL SELECT 'gradient boosting', inspection, probabilities['fraud'] FROM predict('testing', 'gradient_boosted')
UNION ALL SELECT 'self-trained Bayes', inspection, probabilities['fraud'] FROM predict('testing', 'self_trained');

SELECT method, precision, recall, lift, auc
FROM ranking_metrics('rankings', 'inspection', 'score', positive := 'fraud', depth := 0.1, by := 'method')
ORDER BY auc DESC;

-- The gains chart shows the share of all fraud that is found for any amount of inspection.
FROM plot_curve('rankings', 'inspection', 'score', positive := 'fraud', kind := 'gains', color := 'method');

-- Precision against recall shows how many inspections are wasted on the way.
FROM plot_curve('rankings', 'inspection', 'score', positive := 'fraud', kind := 'pr', by := 'method');
