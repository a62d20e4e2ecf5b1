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

-- Phrases show more. These set the angriest and the happiest customers apart from the others.
SELECT label AS stars, phrase, count FROM key_phrases('reviews', 'body', 'stars', top := 4) WHERE label IN (1, 5);

-- ## The document-term matrix
--
-- The matrix has a row for each review and a column for each term. Here are the first reviews, on the terms that at
-- least a quarter of all reviews use.
PIVOT (
    FROM dtm('reviews', 'body', 'id', min_docs := 0.25, stopwords := true) WHERE id <= 6
) ON term USING coalesce(sum(value), 0)::INTEGER ORDER BY id;

-- ## Topics
--
-- Reviews on one topic share words. Each review gets the topic that explains most of its words, and the topic's three
-- most telling words give it a name.
CREATE OR REPLACE TEMP TABLE subjects AS
SELECT id, stars, body, array_to_string(topic_words[:3], ', ') AS topic FROM topics('reviews', 'body', 3, stem := true);

SELECT topic, count(*) AS reviews FROM subjects GROUP BY topic ORDER BY reviews DESC, topic;

-- Many reviews repeat each other almost word for word.
SELECT duplicate_group, count(*) AS reviews, min(body) AS one, max(body) AS another
FROM near_duplicates('reviews', 'body', threshold := 0.6)
GROUP BY duplicate_group ORDER BY duplicate_group LIMIT 3;

-- ## Sentiment
--
-- The sentiment score runs from -1 to 1 and comes from the words alone, so the stars are a check on it.
CREATE OR REPLACE TEMP TABLE moods AS FROM sentiment('subjects', 'body');

SELECT stars, count(*) AS reviews, round(avg(sentiment_score), 2) AS mean_score FROM moods GROUP BY stars ORDER BY stars;

-- The spread within each rating shows how far one review's score can be trusted.
FROM plot_box('moods', 'sentiment_score', category := 'stars', title := 'Sentiment by rating');

-- The share of negative reviews on each topic shows where to look first.
SELECT topic, round(avg((sentiment = 'negative')::INTEGER), 2) AS negative_share, arg_min(body, sentiment_score) AS worst
FROM moods
GROUP BY topic
ORDER BY negative_share DESC;
