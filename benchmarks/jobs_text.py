"""TF-IDF, term counts, tokens, and text as a model's feature."""

from functools import partial

import numpy as np
import pyarrow as pa
import Stemmer

from benchmarks.harness import Race, job

ALPHABETS = {
    "english": ("abcdefghijklmnopqrstuvwxyz", ["", "", "s", "ed", "ing"]),
    "russian": ("абвгдежзиклмнопрстуфхцчшэюя", ["", "а", "ов", "ами", "ого"]),
}
WORD = r"[\p{L}\p{N}\p{M}]+"
# A stop word that is new in each query keeps a run from reusing the stems of the one before, which no peer does.
FRESH = "stopwords := ['unseen' || current_query_id()]"


def load_documents(con, language, documents=200_000, length=50, vocabulary=50_000):
    """The table `documents`, of inflected words with Zipf frequencies. Shorter words are commoner."""
    random, (letters, endings) = np.random.default_rng(0), ALPHABETS[language]
    roots = sorted(("".join(random.choice(list(letters), size)) for size in random.integers(2, 9, 20_000)), key=len)
    chosen = np.sort(random.integers(len(roots), size=vocabulary))
    words = [roots[root] + ending for root, ending in zip(chosen, random.choice(endings, vocabulary), strict=True)]
    shares = 1 / np.arange(1, vocabulary + 1)
    tokens = pa.array(words).take(random.choice(vocabulary, documents * length, p=shares / shares.sum()))
    drawn = pa.table({"id": np.arange(documents), "words": pa.FixedSizeListArray.from_arrays(tokens, length)})
    sentences = "id, array_to_string(words, ' ') || '.' AS plain, upper(plain[1]) || plain[2:] AS body"
    con.from_arrow(drawn).select(sentences).select("id, body").create("documents")


def polars_words(con):
    import polars as pl

    words = pl.col("body").str.to_lowercase().str.extract_all(WORD).cast(pl.List(pl.Categorical)).alias("word")
    return con.sql("FROM documents").pl().lazy().select("id", words).explode("word").collect(engine="streaming")


def polars_tfidf(con, language):
    import polars as pl

    words = polars_words(con)
    distinct = words["word"].unique()
    stems = pl.Series(Stemmer.Stemmer(language, 0).stemWords(distinct.to_list()))
    terms = stems.unique()
    term_of_word = np.zeros(distinct.to_physical().max() + 1, np.int64)
    term_of_word[distinct.to_physical()] = stems.cast(pl.Enum(terms)).to_physical()
    # Sorting packed pairs counts them faster than polars' group_by.
    pairs = np.sort(words["id"].to_numpy() << 32 | term_of_word[words["word"].to_physical().to_numpy()])
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    document, term = pairs[starts] >> 32, pairs[starts] & 0xFFFFFFFF
    idf = np.log((2 + document[-1]) / (1 + np.bincount(term))) + 1
    value = np.diff(starts, append=len(pairs)) * idf[term]
    value /= np.sqrt(np.bincount(document, value**2))[document]
    return {"id": document, "term": pa.DictionaryArray.from_arrays(term, pa.array(terms.to_list())), "value": value}


def scikit_learn_tfidf(con, **options):
    """The ids, and the offsets of their terms and weights."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    table = con.sql("FROM documents").to_arrow_table()
    vectorizer = TfidfVectorizer(**{"token_pattern": r"\w+", **options})
    matrix = vectorizer.fit_transform(table["body"].to_pylist())
    return table["id"], matrix.indptr, pa.array(vectorizer.get_feature_names_out()).take(matrix.indices), matrix.data


def scikit_learn_maps(con):
    ids, *entries = scikit_learn_tfidf(con)
    return {"id": ids, "terms": pa.MapArray.from_arrays(*entries)}


def scikit_learn_rows(con, **options):
    ids, offsets, terms, weights = scikit_learn_tfidf(con, **options)
    return {"id": np.repeat(ids, np.diff(offsets)), "term": terms, "value": weights}


def same_weights(con, entries="*"):
    query = f"""
        SELECT bool_and(coalesce(abs(ours.value - theirs.value) < 1e-9, false))
        FROM (SELECT {entries} FROM ours) ours FULL JOIN (SELECT {entries} FROM theirs) theirs USING (id, term)
    """
    return lambda _: con.sql(query).fetchall()[0][0]


def stemmed_tfidf(con, language):
    load_documents(con, language)
    return Race(
        f"FROM dtm('documents', 'body', 'id', weight := 'tfidf', stem := true, language := '{language}', {FRESH})",
        {"polars + PyStemmer": lambda: polars_tfidf(con, language)},
        same_weights(con),
    )


@job("stemmed TF-IDF, 200k documents of 50 words", target=2.5)
def english_tfidf(con):
    return stemmed_tfidf(con, "english")


@job("stemmed TF-IDF, 200k documents of 50 Cyrillic words", target=2)
def russian_tfidf(con):
    return stemmed_tfidf(con, "russian")


@job("TF-IDF as MAPs, 50k documents of 50 words", target=1)
def vectorize(con):
    load_documents(con, "english", documents=50_000)
    return Race(
        f"SELECT id, terms FROM vectorize('documents', 'body', weight := 'tfidf', {FRESH})",
        {"scikit-learn": lambda: scikit_learn_maps(con)},
        same_weights(con, "id, unnest(map_keys(terms)) AS term, unnest(map_values(terms)) AS value"),
    )


@job("term counts, 200k documents of 50 words", target=1)
def term_counts(con):
    load_documents(con, "english")

    def polars_counts():
        import polars as pl

        counts = pl.len().alias("count"), pl.col("id").n_unique().alias("documents")
        return polars_words(con).group_by(term="word").agg(*counts).cast({"term": pl.String}).to_arrow()

    def agree(_):
        ours, theirs = (f"SELECT term, count, documents FROM {name} ORDER BY term" for name in ("ours", "theirs"))
        return con.sql(ours).fetchall() == con.sql(theirs).fetchall()

    return Race(f"FROM terms('documents', 'body', {FRESH})", {"polars": polars_counts}, agree)


def short_tfidf(con, ours, **theirs):
    load_documents(con, "english", documents=5000, length=15)
    return Race(
        f"FROM dtm('documents', 'body', 'id', weight := 'tfidf', {ours}, {FRESH})",
        {"scikit-learn": partial(scikit_learn_rows, con, **theirs)},
        same_weights(con),
    )


@job("TF-IDF of words and pairs, 5,000 texts of 15 words", target=1)
def pairs(con):
    return short_tfidf(con, "ngrams := 2", ngram_range=(1, 2))


@job("TF-IDF by a pattern, 5,000 texts of 15 words", target=1)
def pattern(con):
    return short_tfidf(con, r"pattern := '[\pL\pN_]{2,}'", token_pattern=r"\w\w+")


@job("tokenize, 50k documents of 50 words", target=1)
def tokenize(con):
    from sklearn.feature_extraction.text import CountVectorizer

    def analyze():
        split = CountVectorizer(token_pattern=r"\w+").build_analyzer()
        return {"tokens": list(map(split, con.sql("SELECT body FROM documents").to_arrow_table()[0].to_pylist()))}

    load_documents(con, "english", documents=50_000)
    return Race(
        f"SELECT tokenize(body, {FRESH}) AS tokens FROM documents",
        {"scikit-learn": analyze},
        lambda _: not con.sql("FROM ours EXCEPT ALL FROM theirs").fetchall(),
    )


@job("naive Bayes on TF-IDF, trained and applied, 20k documents of 50 words", target=1)
def text_model(con):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.naive_bayes import MultinomialNB

    def classify():
        table = con.sql("FROM documents").to_arrow_table()
        texts, vectorizer = table["body"].to_pylist(), TfidfVectorizer(token_pattern=r"\w+")
        model = MultinomialNB().fit(vectorizer.fit_transform(texts), table["label"].to_numpy())
        return {"id": table["id"], "prediction": model.predict(vectorizer.transform(texts))}

    load_documents(con, "english", documents=20_000)
    con.execute("CREATE OR REPLACE TABLE documents AS SELECT *, length(body) % 2 AS label FROM documents")
    steps = "{text: 'body', weight: 'tfidf', stopwords: ['unseen' || current_query_id()]}"
    return Race(
        f"WITH model AS (FROM train('documents', 'body', 'label', 'naive_bayes', preprocess := {steps})) "
        "SELECT id, prediction FROM predict('documents', 'model')",
        {"scikit-learn": classify},
        lambda _: not con.sql("FROM ours EXCEPT ALL FROM theirs").fetchall(),
    )
