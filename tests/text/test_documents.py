"""Topics, key phrases and extra stop words."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.sparse import csr_array
from scipy.stats import chi2_contingency
from sklearn.decomposition import NMF
from sklearn.metrics import normalized_mutual_info_score

import duckmine
from duckmine.kernels.text.factorization import factorize, project

SUBJECTS = [
    "delivery deliveries delivery driver parcel parcels parcel arrived courier van",
    "bread fruit apples tasted tasty bakery cheese",
    "checkout queue queues queue cashier till receipt",
]


def rows(con, query):
    return con.sql(query).fetchall()


def load(con, texts, **columns):
    con.register("given", pa.table({"body": pa.array(texts, pa.string()), **columns}))
    con.execute("CREATE OR REPLACE TABLE docs AS FROM given")


def load_subjects(con, count=300, noise=("",)):
    random = np.random.default_rng(0)
    subjects = random.choice(3, count, p=[0.5, 0.3, 0.2])
    texts = [f"The {' '.join(random.choice(SUBJECTS[each].split(), 5))} {random.choice(noise)}" for each in subjects]
    load(con, texts, subject=subjects + 1, id=range(count))


def shown_words(con, options=""):
    return {word for (word,) in rows(con, f"SELECT unnest(topic_words) FROM topics('docs', 'body', 3{options})")}


def test_extra_stopwords_add_to_any_list(con):
    for stopwords, expected in [("true", ["tea"]), ("false", ["the", "tea"]), ("['tea']", ["the"])]:
        options = f"stopwords := {stopwords}, stem := true, extra_stopwords := [' Shops', NULL]"
        assert rows(con, f"SELECT tokenize('The shops: tea', {options})") == [(expected,)]
    with pytest.raises(duckdb.Error, match="extra_stopwords must be a list of words"):
        rows(con, "SELECT tokenize('tea', extra_stopwords := true)")


def test_extra_stopwords_come_last_wherever_stopwords_are(con):
    signatures = rows(con, "SELECT signature FROM duckmine_functions() WHERE signature LIKE '% stopwords :=%'")
    endings = "extra_stopwords := NULL)", "extra_stopwords := NULL, reference := NULL)"
    assert len(signatures) >= 7 and all(each.endswith(endings) for (each,) in signatures)


def test_a_model_keeps_its_extra_stopwords(con):
    load(con, ["acme good", "bad"] * 10, label=["yes", "no"] * 10)
    con.execute("""
        CREATE TABLE model AS FROM train('docs', 'body', 'label', 'naive_bayes',
                                         preprocess := {text: 'body', ngrams: 2, extra_stopwords: ['acme']});
        CREATE TABLE new AS SELECT unnest(['acme acme bad', 'bad']) AS body""")
    first, second = rows(con, "SELECT prediction, probabilities FROM predict('new', 'model')")
    assert first == second and first[0] == "no"


def test_the_topics_of_the_news_are_its_categories(con, shared):
    shared("data/bbc.parquet")
    found = rows(con, "SELECT category, topic FROM topics('bbc', 'text', 5)")
    assert normalized_mutual_info_score(*zip(*found, strict=True)) >= 0.77


@pytest.mark.parametrize("k", [3, 20])
def test_the_factors_fit_as_well_as_scikit_learns(k):
    random = np.random.default_rng(k)
    matrix = random.poisson(random.gamma(0.2, 1, (200, k)) @ random.gamma(0.2, 2, (k, 150))).astype(float)
    documents, terms = factorize(csr_array(matrix), k, 0)
    assert documents.min() >= 0 and terms.min() >= 0
    peer = NMF(k, init="nndsvd", max_iter=2000, random_state=0).fit(matrix)
    assert np.linalg.norm(matrix - documents @ terms.T) <= 1.001 * peer.reconstruction_err_


@pytest.mark.parametrize("options", ["", ", weight := 'count'", ", weight := 'binary', ngrams := 2, stem := true"])
def test_topics_are_numbered_by_size_and_texts_without_words_have_none(con, options):
    load_subjects(con)
    con.execute("INSERT INTO docs (body) VALUES (NULL), (''), ('it is what it is'), ('12 x 4'), ('zebra')")
    found = rows(con, f"SELECT subject, topic, topic_weight, topic_words FROM topics('docs', 'body', 3{options})")
    assert all(subject == topic and 0.9 < weight <= 1 for subject, topic, weight, _ in found[:-5])
    assert all(set(" ".join(words).split()) <= set(SUBJECTS[topic - 1].split()) for _, topic, _, words in found[:-5])
    assert found[-5:] == [(None,) * 4] * 5


def test_a_stem_is_shown_as_its_commonest_word(con):
    load_subjects(con)
    assert shown_words(con, ", stem := true") == set(" ".join(SUBJECTS).split()) - {"deliveries", "parcels", "queues"}


MARKUP = [
    '<br /><p class="note">&nbsp;&amp;quot;</p> &lt;div&gt;',
    "https://shop.example/offers?page=2 www.example.co.uk bit.ly/short",
    "RT @helpdesk: mail.me@example.org",
    '<style>p {color: red}</style><!-- hidden --> <a href="https://x.example/y">bread</a> [url=x]van[/url]',
    "2024 £1,000 caf&eacute;",
]


@pytest.mark.parametrize("options", ["", ", stem := true", ", weight := 'count', min_docs := 20"])
def test_a_reference_keeps_the_topics_and_their_numbers(con, options):
    load_subjects(con, noise=("", "thanks"))
    con.execute("CREATE TABLE later AS FROM docs WHERE subject = 3 OR id % 10 = 0")
    query = "SELECT id, topic, topic_words, topic_weight FROM topics('{}', 'body', 3" + options + "{})"
    learned = {row[0]: row for row in rows(con, query.format("docs", ""))}
    found = rows(con, query.format("later", ", reference := 'docs'"))
    assert [row[:3] for row in found] == [learned[row[0]][:3] for row in found]
    assert [row[3] for row in found] == pytest.approx([learned[row[0]][3] for row in found], abs=0.01)
    con.execute("DELETE FROM later WHERE id <> 10")
    assert rows(con, query.format("later", ", reference := 'docs'")) == [row for row in found if row[0] == 10]


def test_new_texts_are_read_in_the_words_of_the_reference(con):
    load_subjects(con)
    con.execute("""
        CREATE TABLE known AS SELECT *, 7 AS shop FROM docs;
        CREATE TABLE later AS
        FROM (VALUES ('7', 'Queueing, sadly'), ('7', 'zebra'), ('7', NULL), ('8', 'bread')) t(shop, body)""")
    found = rows(con, "SELECT topic FROM topics('later', 'body', 3, stem := true, by := 'shop', reference := 'known')")
    assert found == [(3,), (None,), (None,), (None,)]
    con.execute("DELETE FROM later WHERE body <> 'zebra'")
    assert rows(con, "SELECT topic FROM topics('later', 'body', 3, reference := 'known')") == [(None,), (None,)]
    with pytest.raises(duckdb.Error, match="at least 3 usable texts in reference"):
        rows(con, "FROM topics('known', 'body', 3, reference := 'later')")


def test_new_documents_get_their_least_squares_weights():
    random = np.random.default_rng(0)
    terms = random.random((40, 18)).astype(np.float32) ** 4
    documents = random.random((30, 40)) * (random.random((30, 40)) < 0.3)
    expected = [nnls(terms, document)[0] for document in documents]
    assert project(csr_array(documents), terms) == pytest.approx(np.array(expected), abs=1e-3)


def test_markup_links_and_names_are_no_topics(con):
    load_subjects(con, noise=MARKUP)
    assert shown_words(con) - set(" ".join(SUBJECTS).split()) == {"café"}
    assert "parcel" not in shown_words(con, ", extra_stopwords := ['parcel']")


def test_too_few_texts_are_refused_and_fewer_subjects_give_fewer_topics(con):
    load(con, ["tea", "the", None])
    with pytest.raises(duckdb.Error, match="k := 2 needs at least 2 usable texts"):
        rows(con, "FROM topics('docs', 'body', 2)")
    load(con, ["green tea"] * 5)
    assert rows(con, "SELECT DISTINCT topic, topic_weight FROM topics('docs', 'body', 4)") == [(1, 1)]


@pytest.mark.parametrize("call", ["topics('docs', 'body', 5, stem := true)", "key_phrases('docs', 'body', 'subject')"])
def test_row_order_and_threads_change_nothing(con, call):
    load_subjects(con, 10_000)
    con.execute("SET threads = 1")
    first = rows(con, f"FROM {call} ORDER BY ALL")
    con.execute("SET threads = 4; CREATE OR REPLACE TABLE docs AS FROM docs ORDER BY hash(id)")
    assert first and rows(con, f"FROM {call} ORDER BY ALL") == first


def phrases(con, *texts, options=""):
    """Each text three times, among other words."""
    load(con, [text for text in texts for _ in range(3)] + [f"filler{number}" for number in range(200)])
    return dict(rows(con, f"SELECT phrase, count FROM key_phrases('docs', 'body'{options})"))


@pytest.mark.parametrize(
    "text, expected",
    [
        ("The Bank of England.", ["bank of england"]),
        ("It is not worth the money", ["not worth the money"]),
        ("not a good idea", ["not a good idea"]),
        ("It wasn’t really fresh", ["wasn't really fresh"]),
        ("No. Fresh bread", ["fresh bread"]),
        ("cold, wet; dark (grim) - sad\nold", []),
        ("Wi-Fi signal. AT&T store; 3.5 stars", ["3.5 stars", "at&t store", "wi-fi signal"]),
        ("late and the parcel, salt and vinegar", ["salt and vinegar"]),
        ("<b>battery</b> life<br>great @shop thanks http://a.example/b c", ["battery life"]),
        ("Don&#39;t buy", ["don't buy"]),
        ("電池寿命。", ["電池寿命"]),
    ],
)
def test_a_phrase_is_as_it_was_written(con, text, expected):
    assert phrases(con, text) == dict.fromkeys(expected, 3)


def test_a_negated_use_does_not_count_for_the_plain_phrase(con):
    found = phrases(con, "Good value", "not very good value", "never really good value")
    assert found == {"good value": 3, "not very good value": 3, "never really good value": 3}


def test_the_options_of_phrases(con):
    assert phrases(con, "new york city", "acme tea pot", options=", extra_stopwords := ['ACME']") == {
        "new york city": 3,
        "tea pot": 3,
    }
    assert phrases(con, "der Kaffee schmeckt nicht", options=", language := 'german'") == {"kaffee schmeckt nicht": 3}
    assert phrases(con, "the end", options=", stopwords := false, ngrams := 2") == {"the end": 3}
    assert phrases(con, "green tea", options=", min_count := 4") == {}
    with pytest.raises(duckdb.Error, match="ngrams must reach 2"):
        phrases(con, options=", ngrams := 1")


def g_squared(table):
    return chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic


def test_scores_are_log_likelihood_ratios(con):
    texts = ["green tea"] * 6 + ["green"] * 4 + ["tea"] * 3 + ["red wine"] * 5 + ["green tea", "red wine"]
    load(con, texts, label=[True] * 13 + [False] * 6 + [None])
    assert rows(con, "FROM key_phrases('docs', 'body')") == [
        ("red wine", 6, pytest.approx(g_squared([[6, 0], [0, 27]])), 1),
        ("green tea", 7, pytest.approx(g_squared([[7, 4], [3, 19]])), 2),
    ]
    assert rows(con, "FROM key_phrases('docs', 'body', 'label')") == [
        (False, "red wine", 5, pytest.approx(g_squared([[5, 7], [0, 19]])), 1),
        (True, "green tea", 6, pytest.approx(g_squared([[6, 13], [1, 11]])), 1),
    ]
    con.execute("DELETE FROM docs WHERE label")
    with pytest.raises(duckdb.Error, match="at least 2 usable labels"):
        rows(con, "FROM key_phrases('docs', 'body', 'label')")


@pytest.fixture(scope="module")
def lasting():
    with duckmine.connect() as connection:
        yield connection


@given(st.lists(st.lists(st.sampled_from(["tea", "jam", "bun", "of", ","]), max_size=8), min_size=1, max_size=12))
def test_a_phrases_count_is_how_often_it_stands_in_the_texts(lasting, documents):
    load(lasting, [" ".join(words) for words in documents])
    for phrase, count in rows(lasting, "SELECT phrase, count FROM key_phrases('docs', 'body', min_count := 1)"):
        run = phrase.split()
        assert count == sum(words[at : at + len(run)] == run for words in documents for at in range(len(words)))
        assert "," not in run and "of" not in (run[0], run[-1])
