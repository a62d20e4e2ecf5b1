-- 2,000 customers of four kinds. Draws come from MD5, so they are the same on every run and DuckDB version.
WITH draws AS (
    SELECT range::INTEGER AS id,
           list_transform(range(12), lambda i: md5_number_upper('customer' || id || '/' || i) / 2 ^ 64) AS u
    FROM range(1, 2001)
), people AS (
    SELECT id, u,
           1 + (u[1] > 0.35)::INTEGER + (u[1] > 0.62)::INTEGER + (u[1] > 0.84)::INTEGER AS kind,
           round([38, 24, 68, 50][kind] + 9 * (u[2] + u[3] - 1))::INTEGER AS age,
           round([62, 24, 34, 118][kind] * (1 + 0.3 * (u[4] + u[5] - 1)) * 10)::INTEGER * 100 AS income,
           greatest(1, round([9, 4, 13, 5][kind] + 4 * (u[6] + u[7] - 1)))::INTEGER AS visits,
           u[8] < [0.6, 0.2, 0.7, 0.4][kind] AS member
    FROM draws
)
SELECT id, age, income, visits,
       round(visits * (12 + income::DOUBLE / 4000) + 25 * member::INTEGER + 60 * (u[9] - 0.5) + 30, 2) AS spend,
       ['north', 'east', 'south', 'west'][1 + (kind + floor(3 * u[10] ^ 2)::INTEGER) % 4] AS region,
       member,
       u[11] < 1 / (1 + exp(0.45 * visits + 1.2 * member::INTEGER - 2.4)) AS churned
FROM people
