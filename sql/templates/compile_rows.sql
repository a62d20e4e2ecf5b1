-- What the scripts in compile/ read. `rows` is small, and `many` large enough for the kernels of large tables.
CREATE TABLE many AS
SELECT range::INTEGER AS id, id % 3 AS part, hash(id, 1) % 1000 / 10 + id % 3 * 50 AS x, hash(id, 2) % 100_000 / 2000 AS y,
       if(id % 9 = 0, NULL, x + y) AS gappy, x + hash(id, 3) % 40 AS amount, amount > 110 AS hit,
       'k' || hash(id, 4) % 4 AS kind, 'z' || hash(id, 5) % 70 AS zone, 'c' || floor(amount / 70) AS label,
       [(hash(id, place) % 100)::DOUBLE FOR place IN range(24)] AS embedding,
       MAP {'k' || id % 40: x + 1, 'l' || id % 7: 1} AS bag,
       ['tea', 'jam', 'i' || id % 30, 'j' || id % 11][1 + id % 2:] AS items,
       ['Good tea, not bad!', 'Très bon café', 'the late parcel'][1 + id % 3] || ' word' || id % 50 AS body,
       DATE '2020-01-01' + id AS day
FROM range(40_000);
CREATE TABLE rows AS FROM many WHERE id < 600;

