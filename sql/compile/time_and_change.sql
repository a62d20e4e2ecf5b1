CREATE VIEW days AS SELECT part, day, amount + 40 * (id % 7 = 0)::INTEGER AS amount FROM rows;
FROM forecast('days', 'amount', 'day', 3);
FROM forecast('days', 'amount', 'day', 3, by := 'part');
FROM seasonal_score('days', 'amount', 'day');
FROM sequences('rows', 'kind', 'zone', 'day', max_size := 3);
FROM sequences('rows', 'items', 'zone', 'day', max_size := 2, max_gap := 30);
FROM subgroups('rows', ['x', 'kind', 'zone'], 'hit');
CREATE VIEW periods AS SELECT *, id >= 300 AS later FROM rows;
FROM drivers('periods', ['x', 'kind'], 'amount', 'later');
