-- 8,000 reports by 60 salespeople on 40 products. About 3% misstate the value, most of them from one salesperson in
-- ten. A quarter have been inspected.
WITH draws AS (
    SELECT range::INTEGER AS report,
           list_transform(range(8), lambda i: md5_number_upper('report' || report || '/' || i) / 2 ^ 64) AS u,
           1 + floor(60 * u[1])::INTEGER AS seller,
           1 + floor(40 * u[2] ^ 1.5)::INTEGER AS item,
           round(exp(3 + 3 * u[3]))::INTEGER AS quantity,
           u[4] < if(seller % 10 = 3, 0.2, 0.012) AS fraud
    FROM range(1, 8001)
)
SELECT report, 'v' || seller AS salesperson, 'p' || item AS product, quantity,
       round(quantity * (3 + item * 37 % 23) * exp(0.35 * (u[5] + u[6] - 1) + if(fraud, 3 * (u[7] - 0.6), 0)), 2) AS value,
       CASE WHEN u[8] < 0.25 THEN if(fraud, 'fraud', 'ok') END AS inspection
FROM draws
