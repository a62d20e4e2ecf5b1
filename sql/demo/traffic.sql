-- Two years of daily visits to three stores, with busy Saturdays, a summer lull and slow growth. A storm empties
-- all of them on 11 February 2026, and Riverside holds a fair on 17 June 2026.
WITH stores(store, usual, weekend) AS (VALUES ('High Street', 420, 1.5), ('Riverside', 260, 1.7), ('Station', 610, 0.5)),
days AS (
    SELECT DATE '2025-01-01' + range::INTEGER AS day, range AS number, stores.*,
           (md5_number_upper(store || number) / 2 ^ 64 + md5_number_lower(store || number) / 2 ^ 64 - 1) AS noise
    FROM range(730), stores
)
SELECT day, store,
       round(usual * (1 + number::DOUBLE / 4000)
             * (1 + 0.1 * cos(2 * pi() * number / 365.25))
             * CASE isodow(day) WHEN 5 THEN 1.15 WHEN 6 THEN weekend WHEN 7 THEN 0.6 * weekend ELSE 1 END
             * CASE WHEN day = DATE '2026-02-11' THEN 0.55
                    WHEN day = DATE '2026-06-17' AND store = 'Riverside' THEN 1.5 ELSE 1 END
             * (1 + 0.1 * noise))::INTEGER AS visits
FROM days
ORDER BY day ASC, store ASC
