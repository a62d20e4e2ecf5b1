-- The lines of 5,000 orders. A shopper on an errand buys its products more often, and 1 price in 1,000 is
-- mistyped by a factor of ten.
WITH products(product, price, errand, chance) AS (
    VALUES ('bread', 2.4, 1, 0.22), ('butter', 3.1, 1, 0.04), ('jam', 2.9, 1, 0.02), ('coffee', 6.5, 1, 0.10),
           ('pasta', 1.6, 2, 0.05), ('tomato sauce', 2.2, 2, 0.03), ('parmesan', 4.8, 2, 0.01),
           ('beer', 7.9, 3, 0.06), ('crisps', 1.9, 3, 0.07), ('salsa', 2.7, 3, 0.01),
           ('flour', 1.3, 4, 0.02), ('sugar', 1.5, 4, 0.04), ('eggs', 3.4, 4, 0.15),
           ('milk', 1.2, 0, 0.35), ('apples', 2.6, 0, 0.20), ('bananas', 1.7, 0, 0.24), ('rice', 2.1, 0, 0.09),
           ('chicken', 7.2, 0, 0.13), ('tea', 3.3, 0, 0.07), ('soap', 2.8, 0, 0.05)
), draws AS (
    SELECT range::INTEGER AS order_id, products.*,
           md5_number_upper('order' || order_id) AS visit,
           md5_number_upper(order_id || product) AS pick,
           md5_number_lower(order_id || product) AS line
    FROM range(1, 5001), products
)
SELECT order_id,
       (1 + visit // 7 % 2000)::INTEGER AS customer_id,
       ['High Street', 'Riverside', 'Station'][1 + (visit // 100000 % 3)::INTEGER] AS store,
       DATE '2026-01-01' + order_id * 365 // 5001 AS ordered_on,
       product,
       (1 + line % 7 // 3)::INTEGER AS quantity,
       round(price * (0.9 + 0.2 * line / 2 ^ 64) * if(line // 7 % 1000 = 0, 10, 1), 2) AS unit_price
FROM draws
WHERE pick / 2 ^ 64 < if(visit % 7 = errand AND errand > 0, 0.7, chance)
ORDER BY order_id, product
