"""Personal recommendations, topics, key phrases, near duplicates and embeddings."""

import os

import numpy as np
import pyarrow as pa
from scipy import sparse

from benchmarks.harness import Race, job
from benchmarks.jobs_text import FRESH, load_documents


def zipf(random, count, size, power=1.0):
    shares = 1 / np.arange(10, count + 10) ** power
    return random.choice(count, size, p=shares / shares.sum())


def load_history(con, users, items, rows, tastes=200):
    """The tables `history` and `later`. A user follows two tastes, each with its own favourites, and the crowd."""
    random, size = np.random.default_rng(0), rows * 11 // 10
    activity = random.lognormal(size=users)
    user = random.choice(users, size, p=activity / activity.sum())
    taste = zipf(random, tastes, (users, 2))[user, random.integers(2, size=size)]
    favourites = zipf(random, items, (tastes, items // 20), 0.5)
    item = np.where(
        random.random(size) < 0.7, favourites[taste, zipf(random, items // 20, size)], zipf(random, items, size)
    )
    lines = pa.table({"user": user, "item": item})
    con.from_arrow(lines[:rows]).create("history")
    con.from_arrow(lines[rows:]).except_(con.table("history")).create("drawn")
    con.execute('CREATE TABLE later AS FROM drawn ANTI JOIN history USING ("user", item)')


def implicit_als(con):
    """With its defaults. It asks for BLAS on one thread, beside its own."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    lines = con.sql('SELECT "user", item FROM history').fetchnumpy()
    (users, rows), (items, columns) = (np.unique(lines[name], return_inverse=True) for name in ("user", "item"))
    matrix = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(random_state=0)
        model.fit(matrix, show_progress=False)
        best, _ = model.recommend(np.arange(len(users)), matrix, N=10)
    return {"user": users.repeat(10), "item": items[best.ravel()], "rank": np.tile(np.arange(1, 11), len(users))}


def ndcg(con, table):
    return con.sql(f"SELECT ndcg FROM recommendation_metrics('{table}', 'later', 'item', 'user')").fetchall()[0][0]


def recommending_race(con):
    """The answers agree if ours foresees the later rows at least as well."""
    return Race(
        "FROM recommend_for('history', 'item', 'user')",
        {"implicit's ALS": lambda: implicit_als(con)},
        lambda _: ndcg(con, "ours") >= ndcg(con, "theirs"),
    )


def recommending(con, users, items, rows):
    load_history(con, users, items, rows)
    return recommending_race(con)


@job("recommend_for, 200k users x 20k items, 5M rows", target=2)
def many_users(con):
    return recommending(con, 200_000, 20_000, 5_000_000)


@job("recommend_for, 20k users x 200k items, 500k rows", target=2)
def many_items(con):
    return recommending(con, 20_000, 200_000, 500_000)


@job("recommend_for, 1,000 users x 10k items, 100k rows", target=1)
def few_users(con):
    return recommending(con, 1_000, 10_000, 100_000)


@job("recommend_for, 20k users x 100k items, 300k rows, and a guest who has every item", target=1)
def catch_all_user(con):
    race = recommending(con, 20_000, 100_000, 300_000)
    con.execute("INSERT INTO history SELECT -1, range FROM range(100_000)")
    return race


def load_topical(con, documents, k, length=50, vocabulary=50_000):
    """The table `documents`, in which a third of the words come from the document's own `subject`."""
    random = np.random.default_rng(0)
    words = pa.array(["".join(letters) for letters in random.choice(list("bcdfgklmnprtaeiou"), (vocabulary, 6))])
    subject, shape = random.integers(k, size=documents), (documents, length)
    own = random.integers(vocabulary, size=(k, 2000))[subject[:, None], zipf(random, 2000, shape)]
    tokens = words.take(np.where(random.random(shape) < 1 / 3, own, zipf(random, vocabulary, shape)).ravel())
    drawn = pa.table(
        {"id": range(documents), "subject": subject, "words": pa.FixedSizeListArray.from_arrays(tokens, length)}
    )
    con.from_arrow(drawn).select("id, subject, array_to_string(words, ' ') || '.' AS body").create("documents")


def topics_race(con, k):
    """The answers agree if ours finds the subjects as well, to 0.01 of normalised mutual information."""
    from sklearn.decomposition import NMF
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.metrics import normalized_mutual_info_score

    def factorize():
        table = con.sql("SELECT id, body FROM documents").to_arrow_table()
        vectorizer = TfidfVectorizer(stop_words="english", dtype=np.float32)
        weights = NMF(k, random_state=0).fit_transform(vectorizer.fit_transform(table["body"].to_pylist()))
        return {"id": table["id"], "topic": weights.argmax(axis=1)}

    def quality(table):
        found = con.sql(f"SELECT subject, topic FROM {table} JOIN documents USING (id)").fetchnumpy()
        return normalized_mutual_info_score(*found.values())

    return Race(
        f"SELECT id, topic, topic_weight, topic_words FROM topics('documents', 'body', {k}, extra_{FRESH})",
        {"scikit-learn": factorize},
        lambda _: quality("ours") >= quality("theirs") - 0.01,
    )


@job("topics, 100k documents of 50 words, k 20", target=3)
def topics(con):
    load_topical(con, 100_000, 20)
    return topics_race(con, 20)


@job("key_phrases, 50k documents of 50 words", target=2)
def key_phrases(con):
    """The peer only counts the runs of words. The answers agree if our phrases have its counts."""
    from sklearn.feature_extraction.text import CountVectorizer

    def count():
        vectorizer = CountVectorizer(ngram_range=(2, 4), token_pattern=r"\w+")
        counts = vectorizer.fit_transform(con.sql("SELECT body FROM documents").to_arrow_table()[0].to_pylist())
        totals = np.asarray(counts.sum(axis=0)).ravel()
        return {"phrase": vectorizer.get_feature_names_out()[totals > 1], "count": totals[totals > 1]}

    load_documents(con, "english", documents=50_000)
    return Race(
        "FROM key_phrases('documents', 'body')",
        {"scikit-learn's n-grams": count},
        lambda _: con.sql("FROM ours SEMI JOIN theirs USING (phrase, count)").shape[0] == 20,
    )


def load_records(con, count):
    """The table `records`, of names, addresses and dates. Half repeat another, with up to three typing errors."""
    random = np.random.default_rng(0)
    syllables = np.array([a + b + c for a in "bcdfghjklmnprstvw" for b in "aeiouy" for c in ["", *"lnrstd"]])
    syllables = random.permutation(syllables)

    def words(kinds):
        listed = ["".join(syllables[zipf(random, len(syllables), size)]) for size in random.integers(2, 4, kinds)]
        return np.array(listed)[zipf(random, kinds, count // 2)]

    ways = np.array(["street", "road", "avenue", "place", "crescent", "close"])[zipf(random, 6, count // 2, 6)]
    numbers = random.integers([[1], [1000], [1930], [1], [1]], [[200], [9999], [2010], [13], [29]], (5, count // 2))
    fields = zip(words(2000), words(20_000), words(10_000), ways, words(3000), *numbers, strict=True)
    people = [f"{a} {b}|{n} {c} {way} {d} {code}|{y}{m:02}{day:02}" for a, b, c, way, d, n, code, y, m, day in fields]
    for original in random.integers(count // 2, size=count // 2):
        text = people[original]
        for place in random.integers(len(text), size=random.integers(4)):
            text = text if text[place] in "| " else text[:place] + chr(97 + place * original % 26) + text[place + 1 :]
        people.append(text)
    columns = dict(
        zip(["name", "address", "born"], zip(*(text.split("|") for text in people), strict=True), strict=True)
    )
    con.from_arrow(pa.table({"id": random.permutation(count), **columns})).order("id").create("records")


def trigram_groups(con):
    """Sets with a Jaccard similarity of 0.5 have a cosine of at least 2/3, so those pairs are all the candidates."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import normalize
    from sparse_dot_topn import sp_matmul_topn

    table = con.sql("SELECT id, concat_ws(' ', name, address, born) AS text FROM records").to_arrow_table()
    vectorizer = CountVectorizer(analyzer="char", ngram_range=(3, 3), binary=True, dtype=np.float32)
    sets = vectorizer.fit_transform(table["text"].to_pylist())
    units, sizes = normalize(sets), np.diff(sets.indptr)
    pairs = sp_matmul_topn(units, units.T.tocsr(), top_n=50, threshold=0.666, n_threads=os.cpu_count()).tocoo()
    overlaps = np.rint(pairs.data * np.sqrt(sizes[pairs.row] * sizes[pairs.col]))
    pairs.data = overlaps / (sizes[pairs.row] + sizes[pairs.col] - overlaps) >= 0.5
    pairs.eliminate_zeros()
    return {"id": table["id"], "duplicate_group": sparse.csgraph.connected_components(pairs, directed=False)[1]}


def deduplicating(con, count):
    def agree(_):
        groups = "SELECT list(id ORDER BY id) FROM {} GROUP BY coalesce(duplicate_group, -id) ORDER BY ALL"
        return con.sql(groups.format("ours")).fetchall() == con.sql(groups.format("theirs")).fetchall()

    load_records(con, count)
    return Race(
        "WITH texts AS (SELECT id, concat_ws(' ', name, address, born) AS text FROM records) "
        "SELECT id, duplicate_group, similarity FROM near_duplicates('texts', 'text')",
        {"scikit-learn + sparse-dot-topn": lambda: trigram_groups(con)},
        agree,
    )


@job("near_duplicates, 200k texts", target=3)
def many_records(con):
    return deduplicating(con, 200_000)


@job("near_duplicates, 10k texts", target=3)
def few_records(con):
    return deduplicating(con, 10_000)
