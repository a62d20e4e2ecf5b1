-- # Predicting algae from water chemistry
-- 200 generated samples have been counted under the microscope. Can chemistry alone predict the other 140?
CREATE OR REPLACE TABLE counted AS FROM duckmine_demo('ponds') WHERE id <= 200;
CREATE OR REPLACE TABLE waiting AS FROM duckmine_demo('ponds') WHERE id > 200;

-- ## Explore
-- Three of the readings have missing values.
SELECT count(*) - count(COLUMNS(* EXCLUDE (id))) FROM counted;

-- The counts are skewed: a few samples hold far more algae than the rest.
FROM plot_histogram('counted', 'algae');

-- Slow water has the most algae, and varies the most.
FROM box_stats('counted', 'algae', by := 'flow');

-- A conditioning plot repeats the boxes for overlapping ranges of phosphate. Flow matters most where that is high.
WITH measured AS (FROM counted WHERE phosphate IS NOT NULL)
FROM plot_box('measured', 'algae', category := 'flow', by := 'phosphate');

-- The two kinds of phosphate nearly repeat each other, so one can stand in for the other.
FROM correlations('counted', ['*'], exclude := ['id', 'season', 'flow']) ORDER BY abs(correlation) DESC LIMIT 4;

-- ## Fill the missing values
-- Phosphate comes from a regression on its twin, and the other readings from the ten most similar samples.
CREATE OR REPLACE TABLE filled AS
WITH partly AS (FROM impute('counted', ['phosphate'], method := 'regression', predictors := ['orthophosphate']))
FROM impute('partly', ['*'], method := 'knn', exclude := ['id', 'algae']);

SELECT id, counted.phosphate AS measured, filled.phosphate AS estimated, filled.orthophosphate
FROM counted JOIN filled USING (id) WHERE measured IS NULL ORDER BY id LIMIT 5;

-- ## A linear model
-- Stepwise selection drops the terms that do not earn their place.
CREATE OR REPLACE TABLE linear AS
FROM train('filled', ['*'], 'algae', 'linear_regression', options := {stepwise: true}, exclude := ['id']);

FROM coefficients('linear');
FROM model_summary('linear');

-- ## A tree
-- A tree needs no filling, and finds that flow matters only once there is enough phosphate.
CREATE OR REPLACE TABLE tree AS FROM train('counted', ['*'], 'algae', 'regression_tree', exclude := ['id']);

FROM plot_tree('tree', title := 'Mean count of algae');

-- ## Which predicts best?
-- Three repeats of ten-fold cross-validation, on the same folds. Missing values are filled anew inside each fold,
-- so nothing leaks from the test rows. An NMSE of 1 is no better than guessing the mean.
WITH samples AS (SELECT * EXCLUDE (id) FROM counted), trials AS (
    SELECT 'linear' AS model, *
    FROM cross_validate('samples', ['*'], 'algae', 'linear_regression', preprocess := {impute: 'knn'}, repeats := 3)
    UNION ALL
    SELECT 'tree', * FROM cross_validate('samples', ['*'], 'algae', 'regression_tree', repeats := 3)
    UNION ALL
    SELECT 'forest', * FROM cross_validate('samples', ['*'], 'algae', 'regression_forest', repeats := 3)
)
SELECT model, avg(value) AS nmse, stddev(value) AS spread
FROM trials WHERE metric = 'nmse' GROUP BY model ORDER BY nmse;

-- ## Predict
-- The model stores its own imputation, so every waiting sample gets an answer.
CREATE OR REPLACE TABLE forest AS
FROM train('counted', ['*'], 'algae', 'regression_forest', preprocess := {impute: 'knn'}, exclude := ['id']);

CREATE OR REPLACE TABLE predicted AS FROM predict('waiting', 'forest');

FROM regression_metrics('predicted', 'algae', 'prediction');

-- Perfect predictions would lie on a straight line.
FROM plot_scatter('predicted', 'algae', 'prediction', color := 'flow', title := 'Predicted against counted');
