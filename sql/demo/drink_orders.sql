-- The lines of two years of orders at three stores, in whole weeks. A tenth off the price sells about a fifth more, a
-- leaflet adds half, and so does the week of 4 July. Cider sells in some weeks only, and kombucha is new in July 2026.
WITH products(product, list_price, usual, summer, first_week) AS (
    VALUES ('beer', 7.9, 22, 0.3, 0), ('cola', 1.9, 30, 0.2, 0), ('water', 0.9, 36, 0.4, 0), ('juice', 2.8, 16, 0, 0),
           ('wine', 9.5, 12, -0.2, 0), ('iced tea', 1.7, 9, 0.5, 0), ('cider', 5.4, 0.8, 0.2, 0), ('kombucha', 3.6, 6, 0.2, 80)
), stores(store, size) AS (
    VALUES ('High Street', 1), ('Riverside', 0.6), ('Station', 1.4)
), offers AS (
    SELECT range::INTEGER AS number, DATE '2024-12-30' + 7 * number AS week, products.*,
           md5_number_upper(product || number) % 7 = 0 AS in_leaflet,
           [1, 1, 1, 0.9, 0.8][1 + (md5_number_lower(product || number) % 5)::INTEGER]::DOUBLE AS share_of_price
    FROM range(104), products
    WHERE number >= first_week
), weeks AS (
    SELECT offers.*, store,
           usual::DOUBLE * size * pow(share_of_price, -1.8) * if(in_leaflet, 1.5, 1)
           * (1 - summer * cos(2 * pi() * (number - 3) / 52.18))
           * if(make_date(year(week), 7, 4) - week BETWEEN 0 AND 6, 1.5, 1) AS expected,
           md5_number_upper(store || product || number) / 2 ^ 64 + md5_number_lower(store || product || number) / 2 ^ 64 - 1 AS noise
    FROM offers, stores
), lines AS (
    SELECT *, unnest(range(greatest(round(expected + 2 * sqrt(expected) * noise), 0)::INTEGER)) AS line FROM weeks
)
SELECT week + (md5_number_upper(concat(line, store, product, number)) % 7)::INTEGER AS ordered_on, store, product,
       (1 + md5_number_lower(concat(line, store, product, number)) % 7 // 5)::INTEGER AS quantity,
       round(list_price * share_of_price, 2) AS unit_price, in_leaflet
FROM lines
ORDER BY ordered_on ASC, store ASC, product ASC, quantity ASC
