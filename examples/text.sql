-- # What do customers write about?
--
-- A shop has 600 reviews, each with one to five stars. This study finds their vocabulary, sorts them into topics and
-- measures the mood on each.
CREATE OR REPLACE TEMP TABLE reviews AS FROM duckmine_demo('reviews');

SELECT id, stars, body FROM reviews ORDER BY id LIMIT 5;

-- ## From text to terms
--
-- Words such as "the" say nothing about a topic, and "taste" and "tasted" say the same thing. Dropping stop words and
-- cutting the rest to their stems leaves the terms that matter.
SELECT body, tokenize(body, stopwords := true, stem := true) AS tokens FROM reviews ORDER BY id LIMIT 3;

-- These are the commonest terms. A stem can be hard to read, so each comes with its usual spelling.
CREATE OR REPLACE TEMP TABLE vocabulary AS FROM terms('reviews', 'body', stopwords := true, stem := true);

FROM vocabulary LIMIT 10;

-- In a cloud, the commoner a term, the larger it is.
FROM plot_wordcloud('vocabulary', 'word', 'count');

-- Pairs of words show more. Counted for each rating, they tell what the angriest and the happiest customers say.
SELECT stars, word, documents
FROM terms('reviews', 'body', stopwords := true, ngrams := [2, 2], by := 'stars')
WHERE stars IN (1, 5)
QUALIFY row_number() OVER (PARTITION BY stars ORDER BY documents DESC, word) <= 4
ORDER BY stars, documents DESC, word;

-- ## The document-term matrix
--
-- The matrix has a row for each review and a column for each term. Here are the first reviews, on the terms that at
-- least a quarter of all reviews use.
PIVOT (
    FROM dtm('reviews', 'body', 'id', min_docs := 0.25, stopwords := true) WHERE id <= 6
) ON term USING coalesce(sum(value), 0)::INTEGER ORDER BY id;

-- ## Topics
--
-- Reviews on one topic share terms. Each review becomes a vector of TF-IDF weights, and k-means groups the vectors that
-- point the same way. Terms in fewer than 15% of the reviews are left out, since they give the mood more than the topic.
CREATE OR REPLACE TEMP TABLE topics AS
WITH vectors AS (FROM vectorize('reviews', 'body', weight := 'tfidf', min_docs := 0.15, stopwords := true, stem := true))
FROM kmeans('vectors', 'terms', k := 3, metric := 'cosine');

-- The three commonest words of each cluster give it a name.
CREATE OR REPLACE TEMP TABLE topic_names AS
SELECT cluster, array_to_string(list(word ORDER BY count DESC, word)[:3], ', ') AS topic
FROM terms('topics', 'body', stopwords := true, stem := true, by := 'cluster')
GROUP BY cluster;

SELECT topic, count(*) AS reviews FROM topics JOIN topic_names USING (cluster) GROUP BY topic ORDER BY reviews DESC, topic;

-- ## Sentiment
--
-- The sentiment score runs from -1 to 1 and comes from the words alone, so the stars are a check on it.
CREATE OR REPLACE TEMP TABLE moods AS FROM sentiment('topics', 'body');

SELECT stars, count(*) AS reviews, round(avg(sentiment_score), 2) AS mean_score FROM moods GROUP BY stars ORDER BY stars;

-- The spread within each rating shows how far one review's score can be trusted.
FROM plot_box('moods', 'sentiment_score', category := 'stars', title := 'Sentiment by rating');

-- The share of negative reviews on each topic shows where to look first.
SELECT topic, round(avg((sentiment = 'negative')::INTEGER), 2) AS negative_share, arg_min(body, sentiment_score) AS worst
FROM moods JOIN topic_names USING (cluster)
GROUP BY topic
ORDER BY negative_share DESC;
