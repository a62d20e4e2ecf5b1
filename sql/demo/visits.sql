-- Half a year of visits by 8,000 people to a web shop's checkout. On 16 March, paying by phone breaks in Spain. From
-- 4 May a new payment page is tested on half of those visitors, and from 18 May they all get it.
WITH people AS (
    SELECT range::INTEGER AS visitor, list_transform(range(4), lambda i: md5_number_upper('visitor' || visitor || '/' || i) / 2 ^ 64) AS u,
           if(u[1] < 0.55, 'phone', if(u[1] < 0.9, 'desktop', 'tablet')) AS device,
           if(u[2] < 0.35, 'Germany', if(u[2] < 0.55, 'France', if(u[2] < 0.85, 'Spain', 'Italy'))) AS country,
           0.2 + 0.4 * u[3] AS keenness, u[4] < 0.5 AS is_tested
    FROM range(8000)
), days AS (
    SELECT DATE '2026-01-01' + range::INTEGER AS day,
           (if(isodow(day) >= 6, 520, 400) * (0.9 + 0.2 * md5_number_upper('day' || range) / 2 ^ 64))::INTEGER AS count
    FROM range(181)
), draws AS (
    SELECT day, number, md5_number_upper('visit' || day || number) AS bits, (bits % 8000)::INTEGER AS visitor,
           (bits >> 20) % 10000 / 10000::DOUBLE AS chance, (bits >> 40) % 10000 / 10000::DOUBLE AS size
    FROM (SELECT day, unnest(range(count)) AS number FROM days)
), visits AS (
    SELECT *, device = 'phone' AND country = 'Spain' AS is_exposed,
           CASE WHEN is_exposed AND day BETWEEN DATE '2026-05-04' AND DATE '2026-05-17' THEN if(is_tested, 'new', 'control') END AS page,
           is_exposed AND day BETWEEN DATE '2026-03-16' AND DATE '2026-05-17' AND page IS DISTINCT FROM 'new' AS is_broken
    FROM draws JOIN people USING (visitor)
)
SELECT day, visitor, device, country, page, chance < keenness * if(is_broken, 0.15, 1) AS bought,
       round(bought::INTEGER * (15 + 120 * size ^ 2), 2) AS revenue
FROM visits
ORDER BY day ASC, number ASC
