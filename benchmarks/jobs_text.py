"""Stemmed TF-IDF, and term counts."""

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


def scikit_learn_tfidf(con):
    from sklearn.feature_extraction.text import TfidfVectorizer

    table, vectorizer = con.sql("FROM documents").to_arrow_table(), TfidfVectorizer(token_pattern=r"\w+")
    matrix = vectorizer.fit_transform(table["body"].to_pylist())
    terms = pa.array(vectorizer.get_feature_names_out()).take(matrix.indices)
    return {"id": table["id"], "terms": pa.MapArray.from_arrays(matrix.indptr, terms, matrix.data)}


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


@job("stemmed TF-IDF, 200k documents of 50 words", target=2)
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
        {"scikit-learn": lambda: scikit_learn_tfidf(con)},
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
