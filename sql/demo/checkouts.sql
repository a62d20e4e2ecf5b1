-- 30,000 visits to a web shop's checkout in May and June. In June a campaign brings more visitors from social media,
-- who seldom buy, and paying by phone breaks in Spain.
WITH draws AS (
    SELECT range::INTEGER AS id, range > 15000 AS in_june,
           list_transform(range(7), lambda i: md5_number_upper('checkout' || id || '/' || i) / 2 ^ 64) AS u
    FROM range(1, 30001)
), visits AS (
    SELECT *,
           if(u[1] < 0.45, 'phone', if(u[1] < 0.9, 'desktop', 'tablet')) AS device,
           if(u[2] < 0.4, 'Germany', if(u[2] < 0.65, 'France', if(u[2] < 0.85, 'Spain', 'Italy'))) AS country,
           if(u[3] < if(in_june, 0.24, 0.12), 'social', if(u[7] < 0.7, 'search', 'email')) AS channel,
           (18 + floor(55 * u[4]))::INTEGER AS age
    FROM draws
)
SELECT id, in_june, device, country, channel, age,
       u[5] < if(channel = 'social', 0.12, 0.4) * if(channel = 'email' AND age >= 50, 1.5, 1)
              * if(in_june AND device = 'phone' AND country = 'Spain', 0.3, 1) AS bought,
       round(bought::INTEGER * (15 + 120 * u[6] ^ 2), 2) AS revenue
FROM visits
