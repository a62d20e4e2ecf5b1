CREATE TABLE model AS FROM train('rows', ['y', 'gappy', 'kind', 'zone', 'bag'], 'label');
FROM predict('rows', 'model');
FROM train('many', ['y', 'gappy', 'zone'], 'hit', options := {rounds: 2, row_share: 0.5}, weight := 'y');
FROM cross_validate('rows', ['x', 'y'], 'amount', options := {rounds: 2, loss: 'poisson'}, folds := 2);
FROM cross_validate('rows', ['x', 'y'], 'amount', options := {rounds: 2, loss: 'quantile', quantile: 0.9}, folds := 2);
CREATE TABLE panel AS
SELECT id // 10 AS customer, hash(customer) % 60 AS age, hash(customer, 1) % 9999 + id % 10 / 10 AS basket,
       hash(customer, 2) % 50 + id % 10 AS tenure, hash(customer, 3) % 2 = 0 AS churned, zone
FROM many WHERE id < 6000;
FROM train('panel', ['age', 'basket', 'tenure'], 'churned');
WITH unnamed AS (SELECT * EXCLUDE (customer) FROM panel) FROM train('unnamed', ['age', 'basket', 'tenure'], 'churned');
WITH stores AS (SELECT zone, hit, hash(zone, hit) % 50 AS sales FROM many WHERE id < 6000),
     model AS (FROM train('stores', ['zone', 'hit'], 'sales'))
FROM predict('stores', 'model');
