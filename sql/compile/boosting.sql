CREATE TABLE model AS FROM train('rows', ['y', 'gappy', 'kind', 'zone', 'bag'], 'label');
FROM predict('rows', 'model');
FROM train('many', ['y', 'gappy', 'zone'], 'hit', options := {rounds: 2, row_share: 0.5}, weight := 'y');
FROM cross_validate('rows', ['x', 'y'], 'amount', options := {rounds: 2, loss: 'poisson'}, folds := 2);
FROM cross_validate('rows', ['x', 'y'], 'amount', options := {rounds: 2, loss: 'quantile', quantile: 0.9}, folds := 2);
