-- # Reviews by their meaning
--
-- This study needs `pip install '.[embeddings]'` in a clone, and its first run downloads a model of 90 MB. The model
-- turns each of a shop's 600 reviews into 384 numbers, which are then features like any others.
CREATE OR REPLACE TEMP TABLE reviews AS
SELECT id, stars, stars <= 2 AS unhappy, body, embed(body, 'Xenova/all-MiniLM-L6-v2') AS meaning
FROM duckmine_demo('reviews');

-- ## Search
--
-- The nearest reviews share no word with the question.
SELECT DISTINCT body,
       round(cosine_distance(meaning, (SELECT embed('mouldy food', 'Xenova/all-MiniLM-L6-v2'))), 2) AS distance
FROM reviews ORDER BY distance, body LIMIT 3;

-- ## Cluster
--
-- k-means finds three subjects, and the phrases that set each cluster apart give it a name.
CREATE OR REPLACE TEMP TABLE clusters AS FROM kmeans('reviews', 'meaning', k := 3);

SELECT label AS cluster, list(phrase ORDER BY rank) AS phrases
FROM key_phrases('clusters', 'body', 'cluster', top := 3) GROUP BY label ORDER BY label;

-- ## Classify
--
-- A logistic regression learns which reviews are unhappy from the first 400, and is checked on the other 200.
CREATE OR REPLACE TEMP TABLE mood AS
WITH earlier AS (FROM reviews WHERE id <= 400)
FROM train('earlier', 'meaning', 'unhappy', 'logistic_regression', options := {l2: 0.01});

WITH later AS (FROM reviews WHERE id > 400), guesses AS (FROM predict('later', 'mood'))
FROM classification_metrics('guesses', 'unhappy', 'prediction');

-- It also reads reviews in words that it was not trained on.
WITH new AS (
    SELECT body, embed(body, 'Xenova/all-MiniLM-L6-v2') AS meaning
    FROM (VALUES ('Dreadful service, never again.'), ('Delicious cakes and cheerful people.')) texts(body)
)
SELECT body, prediction AS unhappy FROM predict('new', 'mood');
