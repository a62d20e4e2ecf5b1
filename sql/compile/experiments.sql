CREATE VIEW stepped AS SELECT part, day, x, y + 40 * (id % 7 = 0)::INTEGER + 200 * (id >= 300)::INTEGER AS amount FROM rows;
FROM change_points('stepped', 'amount', 'day');
FROM change_points('stepped', 'amount', 'day', holidays := 'US');
FROM change_points('stepped', 'amount', 'day', period := [7, 5.5, 200]);
FROM impact('stepped', 'amount', 'day', DATE '2021-08-01');
FROM impact('stepped', 'amount', 'day', DATE '2021-08-01', features := 'x');
CREATE VIEW two_periods AS SELECT *, id >= 300 AS later FROM rows;
FROM drivers('two_periods', ['x', 'kind', 'zone'], 'amount', 'later', per := 'y');
