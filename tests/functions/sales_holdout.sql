-- The fraud study of Torgo's "Data Mining with R" on its sales data, for three stored hold-out splits.
CREATE TABLE reports AS
WITH kept AS (FROM sales WHERE (Quant IS NOT NULL OR Val IS NOT NULL) AND Prod NOT IN ('p2442', 'p2443')),
     usual AS (SELECT Prod, median(Val / Quant) FILTER (Insp <> 'fraud') AS price FROM kept GROUP BY Prod),
     priced AS (
         SELECT report, ID, Prod, Insp,
                coalesce(Val, Quant * price) / coalesce(Quant, ceil(Val / price)) AS Uprice
         FROM kept JOIN usual USING (Prod)
     ),
     compared AS (FROM lof_score('priced', 'Uprice', k := 7, by := 'Prod'))
FROM orh_score('compared', 'Uprice', by := 'Prod');

CREATE TABLE splits AS
SELECT reports.*, nullif(Insp, 'unkn') AS label, unnest([1, 2, 3]) AS repetition, unnest([test1, test2, test3]) AS is_test
FROM reports JOIN sales_holdout_split USING (report);

CREATE VIEW training AS FROM splits WHERE NOT is_test;
CREATE VIEW testing AS FROM splits WHERE is_test;

SET VARIABLE features = ['ID', 'Prod', 'Uprice'];

WITH honest AS (FROM training WHERE Insp <> 'fraud'),
     bayes AS (FROM train('training', getvariable('features'), 'label', 'naive_bayes', by := 'repetition')),
     boost AS (FROM train('training', getvariable('features'), 'label', 'adaboost', by := 'repetition')),
     self_bayes AS (
         FROM train('training', getvariable('features'), 'label', 'naive_bayes', {self_train: 0.9}, by := 'repetition')
     ),
     self_boost AS (
         FROM train('training', getvariable('features'), 'label', 'adaboost', {self_train: 0.9}, by := 'repetition')
     ),
     rankings AS (
         SELECT 'boxplot_rule' AS method, repetition, Insp, boxplot_score AS score
         FROM boxplot_score('testing', 'Uprice', reference := 'honest', by := ['repetition', 'Prod'])
         UNION ALL SELECT 'lof', repetition, Insp, lof_score FROM testing
         UNION ALL SELECT 'orh', repetition, Insp, orh_score FROM testing
         UNION ALL SELECT 'naive_bayes', repetition, Insp, probabilities['fraud']
         FROM predict('testing', 'bayes', by := 'repetition')
         UNION ALL SELECT 'adaboost', repetition, Insp, probabilities['fraud']
         FROM predict('testing', 'boost', by := 'repetition')
         UNION ALL SELECT 'self_trained_naive_bayes', repetition, Insp, probabilities['fraud']
         FROM predict('testing', 'self_bayes', by := 'repetition')
         UNION ALL SELECT 'self_trained_adaboost', repetition, Insp, probabilities['fraud']
         FROM predict('testing', 'self_boost', by := 'repetition')
     )
SELECT method, avg(precision) AS precision, avg(recall) AS recall, avg(lift) AS lift
FROM ranking_metrics('rankings', 'Insp', 'score', positive := 'fraud', depth := 0.1, by := ['method', 'repetition'])
GROUP BY method ORDER BY recall DESC;
