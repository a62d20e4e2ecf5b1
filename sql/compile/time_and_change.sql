CREATE VIEW days AS SELECT part, day, amount + 40 * (id % 7 = 0)::INTEGER AS amount FROM rows;
FROM forecast('days', 'amount', 'day', 3);
FROM forecast('days', 'amount', 'day', 3, by := 'part');
FROM seasonal_score('days', 'amount', 'day');
FROM sequences('rows', 'kind', 'zone', 'day', max_size := 3);
FROM sequences('rows', 'items', 'zone', 'day', max_size := 2, max_gap := 30);
FROM subgroups('rows', ['x', 'kind', 'zone'], 'hit');
CREATE VIEW periods AS SELECT *, id >= 300 AS later FROM rows;
FROM drivers('periods', ['x', 'kind'], 'amount', 'later');
CREATE VIEW working_days AS FROM days WHERE isodow(day) < 6;
FROM forecast('working_days', 'amount', 'day', 3);
CREATE VIEW shops AS
SELECT id // 400 AS shop, DATE '2020-01-01' + (id % 400)::INTEGER AS day, y, kind,
       if(id % 400 < 395 AND id % 400 >= 20 * shop, if(shop = 0, id % 11 // 9, amount + 40 * (id % 7 = 0)::INTEGER), NULL) AS amount
FROM many WHERE id < 3200;
FROM forecast('shops', 'amount', 'day', 3, series := 'shop', totals := true, features := ['y', 'kind'], holidays := 'US');
FROM seasonal_score('shops', 'amount', 'day', by := 'shop', features := 'y');
CREATE VIEW tides AS SELECT id, sin(id / 2) AS amount FROM rows;
FROM forecast('tides', 'amount', 'id', 3);
CREATE VIEW years AS SELECT day, amount FROM many WHERE id < 1500 AND isodow(day) < 6;
FROM forecast('years', 'amount', 'day', 3);
