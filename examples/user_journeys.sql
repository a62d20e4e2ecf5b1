-- # What users do before they upgrade or cancel
--
-- An app has logged the first month of 3,000 users, with a row for each thing that they did.

CREATE OR REPLACE TABLE journeys AS FROM duckmine_demo('journeys');

SELECT user_id, list(event ORDER BY day, event) AS events
FROM journeys
GROUP BY user_id
ORDER BY user_id
LIMIT 5;

-- Everyone signs up, so that event says nothing. Blanking it keeps the users who did nothing else in the count.

CREATE OR REPLACE TABLE patterns AS
WITH events AS (SELECT user_id, day, nullif(event, 'sign up') AS event FROM journeys)
FROM sequences('events', 'event', 'user_id', 'day', min_support := 0.02, max_size := 3);

SELECT pattern[1][1] AS event, count AS users, round(support, 2) AS share
FROM patterns
WHERE size = 1
ORDER BY users DESC;

-- ## The road to an upgrade
--
-- Confidence is the share of users who took the earlier steps and then upgraded. Lift compares that with all users.

SELECT pattern, count, round(confidence, 2) AS confidence, round(lift, 1) AS lift
FROM patterns
WHERE pattern[-1] = ['upgrade'] AND len(pattern) > 1
ORDER BY lift DESC, pattern
LIMIT 5;

-- ## The road to a cancellation

SELECT pattern, count, round(confidence, 2) AS confidence, round(lift, 1) AS lift
FROM patterns
WHERE pattern[-1] = ['cancel'] AND len(pattern) > 1
ORDER BY lift DESC, pattern
LIMIT 5;

-- ## What follows an error at once?
--
-- A bound on the time between steps leaves only what comes soon after.

SELECT pattern, count, round(confidence, 2) AS confidence, round(lift, 1) AS lift
FROM sequences('journeys', 'event', 'user_id', 'day', max_size := 2, max_gap := INTERVAL 3 DAYS)
WHERE pattern[1] = ['error'] AND len(pattern) = 2
ORDER BY lift DESC, pattern;
