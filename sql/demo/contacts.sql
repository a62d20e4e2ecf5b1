-- 1,200 entries in an address book of 1,000 people. Two people share each home, and 200 were entered again with a slip.
WITH draws AS (
    SELECT range::INTEGER AS id,
           if(id <= 1000, id, (id - 1000) * 5) AS person,
           list_transform(range(4), lambda i: (md5_number_upper('person' || person || '/' || i) % 1_000_000)::INTEGER) AS own,
           list_transform(range(6), lambda i: (md5_number_upper('home' || person // 2 || '/' || i) % 1_000_000)::INTEGER) AS home
    FROM range(1, 1201)
), people AS (
    SELECT id,
           ['Ann', 'Bruno', 'Chloe', 'David', 'Elena', 'Farid', 'Grace', 'Hiro', 'Inés', 'José', 'Karen', 'Liam', 'Maria',
            'Nadia', 'Oscar', 'Peter', 'Rosa', 'Samuel', 'Tanya', 'Victor'][1 + own[1] % 10 * 2 + person % 2] AS given,
           ['Ash', 'Black', 'Brad', 'Cald', 'Dun', 'Fair', 'Gold', 'Hart', 'Kings', 'Lang', 'Mar', 'Nor', 'Pem', 'Red',
            'Stan', 'Whit'][1 + home[1] % 16] || ['by', 'ford', 'ley', 'man', 'more', 'ton', 'well', 'wood'][1 + home[2] % 8] AS family,
           1 + home[3] % 120 || ' ' || ['Abbey', 'Bridge', 'Castle', 'Church', 'Elm', 'Harbour', 'Market', 'Mill', 'Orchard',
                                        'Park', 'Station', 'Willow'][1 + home[4] % 12] AS place,
           1 + home[5] % 3 AS way,
           ['Bath', 'Derby', 'Exeter', 'Hull', 'Leeds', 'Luton', 'Truro', 'York'][1 + home[6] % 8] AS town,
           DATE '1945-01-01' + own[2] % 22_000 AS born,
           if(id <= 1000, -1, own[3] % 6) AS slip
    FROM draws
)
SELECT id,
       CASE slip WHEN 0 THEN upper(family || ', ' || strip_accents(given))
                 WHEN 1 THEN given[1] || '. ' || family
                 WHEN 2 THEN given || ' ' || family[:2] || family[4:]
                 ELSE given || ' ' || family END AS name,
       CASE WHEN slip <> 3 THEN place || ' ' || if(slip IN (1, 4), ['Rd', 'St', 'Ln'], ['Road', 'Street', 'Lane'])[way] END AS street,
       town,
       CASE WHEN slip = 4 AND day(born) <= 12 THEN make_date(year(born), day(born), month(born))
            WHEN slip <> 5 THEN born END AS born,
       DATE '2024-01-01' + id // 2 AS entered
FROM people
