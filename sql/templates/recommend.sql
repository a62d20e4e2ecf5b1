WITH $ctes
SELECT $keys numbers.basket, offers.item, answers.rank, offers.confidence, offers.lift
FROM ($answers) answers
JOIN __duckmine_offers offers USING (offer)
JOIN __duckmine_numbers numbers USING (number)
$key_join
ORDER BY answers.number ASC, answers.rank ASC
