-- # Why did fewer visitors buy in June?
--
-- A web shop has a row for each visit to its checkout in May and June.

CREATE OR REPLACE TABLE checkouts AS FROM duckmine_demo('checkouts');

SELECT if(in_june, 'June', 'May') AS month, count(*) AS visits, round(avg(bought::INTEGER), 3) AS bought,
       round(sum(revenue)) AS revenue
FROM checkouts
GROUP BY in_june
ORDER BY in_june;

-- ## Who buys in a normal month?

WITH may AS (FROM checkouts WHERE NOT in_june)
SELECT conditions, size, round(mean, 2) AS bought, round(overall, 2) AS overall
FROM subgroups('may', ['device', 'country', 'channel', 'age'], 'bought')
ORDER BY rank;

-- ## What changed?
--
-- Two things did. On phones in Spain the same kind of visitor stopped buying, which is a rate effect and looks like a
-- fault. Visitors from social media buy as seldom as before, but there are twice as many, which is a mix effect.

SELECT conditions, size_before, size_after, round(value_before, 2) AS may, round(value_after, 2) AS june,
       round(mix_effect, 3) AS mix_effect, round(rate_effect, 3) AS rate_effect
FROM drivers('checkouts', ['device', 'country', 'channel', 'age'], 'bought', 'in_june')
ORDER BY rank;

-- ## The lost revenue, by country
--
-- With one feature, every level is listed, and the contributions add up to the whole change. Only Spain stands out
-- from the others.

SELECT conditions, round(value_before) AS may, round(value_after) AS june, round(contribution) AS change, stands_out
FROM drivers('checkouts', ['country'], 'revenue', 'in_june', statistic := 'sum')
ORDER BY rank;
