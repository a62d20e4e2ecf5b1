-- # Odd days, and the weeks ahead
--
-- Three stores have counted their visitors for two years. Which days need explaining, and how many visitors should
-- they plan for?

CREATE OR REPLACE TABLE traffic AS FROM duckmine_demo('traffic');

WITH winter AS (FROM traffic WHERE day BETWEEN DATE '2026-01-01' AND DATE '2026-03-31')
FROM plot_line('winter', 'day', 'visits', color := 'store', title := 'Visits in one quarter');

-- ## Odd days
--
-- Weekends differ so much from weekdays that a box plot flags them by the dozen.

SELECT store, dayname(day) AS weekday, count(*) AS flagged
FROM boxplot_score('traffic', 'visits', by := 'store')
WHERE is_outlier
GROUP BY ALL
ORDER BY flagged DESC, store, weekday;

-- A seasonal score compares each day with what its weekday and the weeks around it lead one to expect. It finds a
-- storm that hit all stores, and a fair at one.

SELECT day, dayname(day) AS weekday, store, visits, round(expected) AS expected, round(seasonal_score, 1) AS score
FROM seasonal_score('traffic', 'visits', 'day', by := 'store')
WHERE is_outlier
ORDER BY score DESC;

-- ## Can the forecast be trusted?
--
-- Forecast each of the last three stretches of four weeks from the days before it, and compare with repeating the last
-- known week. About nine in ten days should lie between the bounds.

SELECT store,
       round(avg(abs(forecast - actual)), 1) AS forecast_error,
       round(avg(abs(naive - actual)), 1) AS repeating_error,
       round(avg((actual BETWEEN lower AND upper)::INTEGER), 2) AS share_within
FROM backtest('traffic', 'visits', 'day', horizon := 28, series := 'store')
GROUP BY store
ORDER BY store;

-- ## The weeks ahead

CREATE OR REPLACE TABLE ahead AS FROM forecast('traffic', 'visits', 'day', horizon := 28, series := 'store');

WITH both_parts AS (SELECT store, day AS time, visits FROM traffic WHERE day >= DATE '2026-11-01' UNION ALL BY NAME FROM ahead)
FROM plot_line('both_parts', 'time', ['visits', 'forecast'], lower := 'lower', upper := 'upper', by := 'store',
               title := 'The next four weeks');

-- To be ready for 19 days in 20, staff for the upper bound.

SELECT time, dayname(time) AS weekday, round(forecast) AS forecast, round(upper) AS staff_for
FROM ahead
WHERE store = 'Riverside'
ORDER BY time
LIMIT 7;
