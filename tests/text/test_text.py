from collections import Counter

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer


def corpus(con, size, groups=3):
    """The table `docs`, of Zipf words, with NULL and empty texts and a NULL group."""
    random = np.random.default_rng(size)
    words = np.array([f"wö{number}" for number in range(300)])
    texts = [" ".join(words[random.zipf(1.3, random.integers(9)) % 300]) if i % 50 != 7 else None for i in range(size)]
    parts = [None if part == 0 else f"p{part}" for part in random.integers(groups, size=size)]
    con.from_arrow(pa.table({"id": range(size), "part": parts, "body": texts})).create("docs")
    return texts, parts


def peer_rows(vectorizer, texts, ids):
    ids = [i for i in ids if texts[i] is not None]
    matrix = vectorizer.fit_transform([texts[i] for i in ids]).tocoo()
    names = vectorizer.get_feature_names_out()
    return {(ids[row], names[column]): value for row, column, value in zip(*matrix.coords, matrix.data, strict=True)}


def rows(con, query):
    return con.sql(query).fetchall()


def test_the_airline_matrix(con, shared):
    shared("data/airline.csv", "expected/slide42_matrix.csv")
    con.execute("""
        CREATE TABLE long AS
        FROM dtm('airline', 'comment', 'id', weight := 'binary', min_docs := 2, stem := true, stopwords := true)
        JOIN terms('airline', 'comment', stem := true, stopwords := true) USING (term)
    """)
    wide = con.sql("PIVOT long ON word USING coalesce(sum(value), 0) GROUP BY id ORDER BY id")
    assert wide.columns == con.table("slide42_matrix").columns
    assert wide.fetchall() == rows(con, "FROM slide42_matrix")


def test_the_airline_clusters(con, shared):
    shared("data/airline.csv", "expected/slide43_clusters.csv")
    query = """
        WITH v AS (FROM vectorize('airline', 'comment', 'binary', min_docs := 2, stem := true, stopwords := true)),
             ours AS (FROM hclust('v', 'terms', k := 3, metric := 'jaccard'))
        SELECT list(id ORDER BY id) FROM {} GROUP BY cluster ORDER BY ALL
    """
    assert rows(con, query.format("ours")) == rows(con, query.format("slide43_clusters"))


def test_the_sms_term_counts(con, shared):
    shared("data/sms_spam.parquet", "expected/sms_terms.csv")
    ours = "SELECT term, documents, count FROM terms('sms_spam', 'text', pattern := '[a-z0-9]+') ORDER BY ALL"
    assert rows(con, ours) == rows(con, "FROM sms_terms ORDER BY ALL")


@pytest.mark.parametrize("by", [False, True])
@pytest.mark.parametrize(
    ("options", "vectorizer"),
    [
        ("", CountVectorizer()),
        (", weight := 'binary', ngrams := 2", CountVectorizer(binary=True, ngram_range=(1, 2))),
        (", min_docs := 20, max_docs := 400", CountVectorizer(min_df=20, max_df=400)),
        (", weight := 'tfidf'", TfidfVectorizer()),
        (", weight := 'tfidf', min_docs := 0.0051, max_docs := 0.3", TfidfVectorizer(min_df=0.0051, max_df=0.3)),
        (", weight := 'tfidf', max_docs := 1.0, ngrams := [2, 3]", TfidfVectorizer(ngram_range=(2, 3))),
    ],
)
def test_weights_equal_scikit_learns(con, options, vectorizer, by):
    texts, parts = corpus(con, 4500)
    expected = {}
    for part in set(parts) if by else [None]:
        expected |= peer_rows(vectorizer, texts, [i for i in range(len(texts)) if not by or parts[i] == part])
    options += ", by := 'part'" * by
    long = rows(con, f"SELECT id, term, value FROM dtm('docs', 'body', 'id'{options})")
    found = {(i, term): value for i, term, value in long if term is not None}
    assert found.keys() == expected.keys()
    np.testing.assert_allclose([found[key] for key in expected], list(expected.values()), rtol=1e-12)
    assert sorted(i for i, term, _ in long if term is None) == sorted(set(range(4500)) - {i for i, _ in expected})

    maps = rows(con, f"FROM vectorize('docs', 'body'{options})")
    assert [row[:3] for row in maps] == rows(con, "FROM docs")
    assert [row[3] is None for row in maps] == [text is None for text in texts]
    assert {(i, term): value for i, *_, terms in maps for term, value in (terms or {}).items()} == found


def test_terms_by_group_equal_a_brute_force_count(con):
    texts, parts = corpus(con, 5000, groups=700)
    tokens = [[(part, word) for word in (text or "").split()] for text, part in zip(texts, parts, strict=True)]
    count, documents = (Counter(key for each in tokens for key in once(each)) for once in (list, set))
    expected = [(part, term, term, count[part, term], documents[part, term]) for part, term in count]
    assert Counter(rows(con, "FROM terms('docs', 'body', by := 'part')")) == Counter(expected)


def test_word_is_the_commonest_spelling_and_the_first_on_a_tie(con):
    con.execute("CREATE TABLE t AS SELECT unnest(['Running RUNNING runs', 'runs running walks walked']) AS body")
    assert rows(con, "FROM terms('t', 'body', stem := true)") == [("run", "running", 5, 2), ("walk", "walked", 2, 1)]
    pairs = rows(con, "FROM terms('t', 'body', stem := true, ngrams := [2, 2]) LIMIT 1")
    assert pairs == [("run run", "running running", 3, 2)]


def test_one_spelling_may_stand_for_two_terms(con):
    """A synonym of two words is stemmed as one, and a pair as two."""
    con.execute("CREATE TABLE t AS SELECT unnest(['running shoes', 'trainers', 'trainers']) AS body")
    found = rows(
        con, "FROM terms('t', 'body', stem := true, ngrams := 2, synonyms := MAP {'trainers': 'running shoes'})"
    )
    assert [row for row in found if " " in row[0]] == [
        ("running sho", "running shoes", 2, 2),
        ("run shoe", "running shoes", 1, 1),
    ]


def test_documents_without_terms_count_in_tfidf_but_null_does_not(con):
    con.execute(
        "CREATE TABLE t AS FROM (VALUES (1, 'very rude man'), (2, 'the'), (3, ''), (4, NULL), (5, 'man')) v(i, s)"
    )
    rude, man = np.log(5 / 2) + 1, np.log(5 / 3) + 1
    assert rows(con, "FROM dtm('t', 's', 'i', weight := 'tfidf', stem := true, stopwords := true)") == [
        (1, "rude", pytest.approx(rude / np.hypot(rude, man))),
        (1, "man", pytest.approx(man / np.hypot(rude, man))),
        *[(i, None, None) for i in (2, 3, 4)],
        (5, "man", 1),
    ]


def test_a_share_of_documents_is_exact(con):
    con.execute("CREATE TABLE t AS SELECT range AS id, if(range < 7, 'rare', 'usual') AS body FROM range(100)")
    assert rows(con, "SELECT count(term) FROM dtm('t', 'body', 'id', min_docs := 0.07, max_docs := 0.07)") == [(7,)]


@pytest.mark.parametrize("by", ["", ", by := 'part'"])
def test_empty_sources_and_empty_vocabularies(con, by):
    corpus(con, 10)
    con.execute("CREATE TABLE nothing AS FROM docs LIMIT 0; CREATE TABLE nulls AS SELECT id, part, NULL body FROM docs")
    for call in ("terms('{}', 'body'", "dtm('{}', 'body', 'id', 'tfidf'", "vectorize('{}', 'body', 'tfidf'"):
        assert rows(con, f"FROM {call.format('nothing')}{by})") == []
        assert len(rows(con, f"FROM {call.format('nulls')}{by})")) == (0 if "terms" in call else 10)
    assert rows(con, f"SELECT count(*), count(term) FROM dtm('docs', 'body', 'id', min_docs := 1e9{by})") == [(10, 0)]


def test_answers_and_order_hold_on_several_threads_and_shuffled_rows(con):
    con.execute("""
        CREATE TABLE a AS SELECT range AS id, range % 5 AS part, 'w' || range % 997 || ' w' || range % 13 AS body
        FROM range(260_000);
        CREATE TABLE b AS FROM a ORDER BY hash(id)
    """)
    for by in ("", ", by := 'part'"):
        con.execute(f"SET threads = 1; CREATE OR REPLACE TABLE one AS FROM vectorize('a', 'body', 'tfidf'{by})")
        con.execute(f"SET threads = 4; CREATE OR REPLACE TABLE many AS FROM vectorize('b', 'body', 'tfidf'{by})")
        assert rows(con, "SELECT bool_and(b.id = many.id), count(*) FROM b POSITIONAL JOIN many") == [(True, 260_000)]
        assert rows(con, "SELECT bool_and(one.terms = many.terms) FROM one JOIN many USING (id)") == [(True,)]


@pytest.mark.parametrize("limit", ["16MB", "1GB"])
def test_batches_that_look_alike_or_find_no_room_between_the_passes_keep_their_own_terms(con, limit):
    """All batches have one size, and start and end with the same text."""
    body = "if(range % 2048 IN (0, 2047), 'end', 'w' || 1000 + range % 3000 || repeat(' and', 9))"
    con.execute(f"SET threads = 1; CREATE TABLE t AS SELECT range AS id, {body} AS body FROM range(2048 * 12)")
    con.execute(f"SET memory_limit = '{limit}'")
    for source in ("FROM t", "SELECT id, body || if(id % 2048 = 0, id::VARCHAR, '') AS body FROM t"):
        query = f"""
            WITH s AS ({source})
            SELECT count(*) FILTER (starts_with(body, term))
            FROM dtm('s', 'body', 'id', max_docs := 0.5) JOIN s USING (id)"""
        assert rows(con, query) == [(2048 * 12,)]


def test_long_texts_stream_under_a_small_memory_limit_and_one_too_long_is_refused(con):
    con.execute("SET memory_limit = '100MB'")
    query = "WITH t AS (SELECT repeat(repeat('a', 30) || range || ' ', {}) AS s FROM range({})) FROM terms('t', 's')"
    assert [row[2:] for row in rows(con, query.format(200, 2000))] == [(200, 1)] * 2000
    with pytest.raises(duckdb.Error, match=r"terms: .*memory_limit.*shorter texts"):
        rows(con, query.format(300_000, 1))


@pytest.mark.parametrize("name", ["a b", "it's", 'x"y', "select", "größe", "term", "total", "documents", "group"])
def test_awkward_names(con, name):
    quoted = '"' + name.replace('"', '""') + '"'
    con.execute(f"CREATE TABLE t AS SELECT 'a b' AS {quoted}, 'k' AS keys, 1 AS value")
    assert len(con.execute("FROM terms('t', ?, by := 'keys')", [name]).fetchall()) == 2
    long = con.execute("FROM dtm('t', ?, 'value', min_docs := 0.5, by := 'keys')", [name]).fetchall()
    assert long == [("k", 1, "a", 1), ("k", 1, "b", 1)]
    assert con.execute("FROM vectorize('t', 'keys', 'tfidf', by := ?)", [name]).fetchall() == [
        ("a b", "k", 1, {"k": 1})
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("terms('docs', 'id')", "terms: column 'id' in text is BIGINT, but must be text"),
        ("dtm('docs', 'body')", "dtm: id is required"),
        ("dtm('docs', 'body', 'part')", "dtm: column 'part' in id has NULL or repeated values"),
        ("dtm('docs', 'body', 'id', weight := 'tf')", "dtm: weight must be one of"),
        ("dtm('docs', 'body', 'id', min_docs := 2.5)", "dtm: min_docs must be a count"),
        ("dtm('docs', 'body', 'id', min_docs := 3, max_docs := 2)", "dtm: min_docs .* is above max_docs"),
        ("vectorize('twice', 'body')", "vectorize: .*prefix"),
    ],
)
def test_errors(con, call, message):
    corpus(con, 10)
    with pytest.raises(duckdb.Error, match=message):
        rows(con, f"WITH twice AS (FROM vectorize('docs', 'body')) FROM {call}")


def test_links_names_and_markup_go_with_the_stop_words(con):
    con.execute("CREATE TABLE t AS SELECT '@united bags &amp; seats http://t.co/x' AS body")
    assert con.sql("SELECT term FROM terms('t', 'body', stopwords := true)").fetchall() == [("bags",), ("seats",)]
    assert con.sql("SELECT tokenize(body, stopwords := true) FROM t").fetchall() == [(["bags", "seats"],)]
    assert ("http",) in con.sql("SELECT term FROM terms('t', 'body')").fetchall()
