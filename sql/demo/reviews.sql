-- 600 reviews, each on one of three topics and worded to suit its stars.
WITH draws AS (
    SELECT range::INTEGER AS id,
           list_transform(range(6), lambda i: (md5_number_upper('review' || id || '/' || i) % 6000)::INTEGER) AS u,
           [1, 2, 2, 3, 4, 4, 4, 5, 5, 5][1 + u[1] % 10] AS stars,
           CASE WHEN stars >= 4 THEN 1 WHEN stars = 3 THEN 2 ELSE 3 END AS mood,
           1 + u[2] % 3 AS topic
    FROM range(1, 601)
)
SELECT id, (1 + u[3] % 2000)::INTEGER AS customer_id, stars,
       [
           [['The delivery arrived early and the driver was friendly.',
             'Great delivery: the driver packed every parcel with care.'],
            ['The delivery arrived on Tuesday in two parcels.', 'The driver left the delivery at the door.'],
            ['The delivery arrived late and the parcel was damaged.',
             'Terrible delivery, the driver lost my parcel.']],
           [['Lovely fresh fruit, and the bread tasted wonderful.', 'The fruit is always fresh and tastes great.'],
            ['The bread and fruit tasted as they usually do.', 'I bought fruit and bread for the week.'],
            ['The fruit was not fresh and the bread tasted awful.', 'Horrible stale bread and rotten fruit.']],
           [['Helpful staff at the checkout and no queue.', 'The checkout staff were kind and quick.'],
            ['Two staff were at the checkout, with a short queue.', 'I asked the staff where the checkout was.'],
            ['Rude staff and a long queue at the checkout.', 'The checkout staff were not helpful at all.']]
       ][topic][mood][1 + u[4] % 2] || ' ' || [
           ['Highly recommended!', 'I love this shop.', 'Good prices too.', 'I will be back.'],
           ['Prices are average.', 'I come on Saturdays.', 'It is near my office.', 'I will be back.'],
           ['Very disappointed.', 'I want a refund.', 'Prices are bad too.', 'It is near my office.']
       ][mood][1 + u[5] % 4] AS body
FROM draws
