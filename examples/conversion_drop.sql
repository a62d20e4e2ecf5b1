-- # Why did fewer visitors buy, and did the fix work?
--
-- A web shop has a row for each visit to its checkout in the first half of 2026.

CREATE OR REPLACE TABLE visits AS FROM duckmine_demo('visits');

-- ## When did it fall?
--
-- It is late April, and the share of visits that end in a sale looks low. It fell once, in the middle of March.

CREATE OR REPLACE TABLE rates AS
SELECT day, avg(bought::INTEGER) AS rate FROM visits WHERE day < DATE '2026-05-01' GROUP BY day;

CREATE OR REPLACE TABLE changes AS FROM change_points('rates', 'rate', 'day');

SELECT time, kind, round(before, 3) AS before, round(after, 3) AS after, round(score, 1) AS score FROM changes;

WITH stretches AS (SELECT day, rate, coalesce(time, min(day) OVER ()) AS since FROM rates ASOF LEFT JOIN changes ON day >= time)
FROM plot_line('stretches', 'day', 'rate', color := 'since');

-- ## Where?
--
-- On phones in Spain the same kind of visitor stopped buying. That is a rate effect, and looks like a fault.

WITH periods AS (SELECT *, day >= (SELECT min(time) FROM changes) AS later FROM visits WHERE day < DATE '2026-05-01')
SELECT conditions, round(value_before, 2) AS before, round(value_after, 2) AS after, round(rate_effect, 3) AS rate_effect,
       round(mix_effect, 3) AS mix_effect, round(overall_after - overall_before, 3) AS whole_change
FROM drivers('periods', ['device', 'country'], 'bought', 'later')
ORDER BY rank;

-- ## Does the fix work?
--
-- For two weeks from 4 May, half of those visitors got a new payment page. Each visitor counts once, however often they came.

CREATE OR REPLACE TABLE test AS FROM ab_test('visits', ['bought', 'revenue'], 'page');

SELECT metric, n, control_n, round(mean, 2) AS mean, round(control_mean, 2) AS control_mean, round(lift, 1) AS lift,
       significant, together
FROM test;

FROM plot_bar('test', 'metric', 'lift', lower := 'lift_lower', upper := 'lift_upper');

-- ## What did it bring in?
--
-- From 18 May everybody had the new page, so there is no control any more. The other countries show what Spain's
-- orders would have been with the fault still there.

CREATE OR REPLACE TABLE orders AS
SELECT day, count_if(bought AND country = 'Spain') AS spain, count_if(bought AND country <> 'Spain') AS elsewhere
FROM visits WHERE day >= (SELECT min(time) FROM changes) GROUP BY day;

CREATE OR REPLACE TABLE won_back AS FROM impact('orders', 'spain', 'day', DATE '2026-05-04', features := 'elsewhere');

FROM plot_line('won_back', 'time', 'total_effect', lower := 'total_lower', upper := 'total_upper');

SELECT time AS until, round(total_effect) AS orders, round(total_lower) AS at_least, round(total_upper) AS at_most
FROM won_back ORDER BY time DESC LIMIT 1;
