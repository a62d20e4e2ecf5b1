import duckdb
import pytest
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

import duckmine


@pytest.fixture(scope="module")
def con():
    with duckmine.connect() as connection:
        yield connection


def analyse(con, texts, options="", lexicon="SELECT 1", column="sentiment_score"):
    query = f"WITH t AS (SELECT unnest(?::VARCHAR[]) AS body), lexicon AS ({lexicon}) "
    found = con.execute(query + f"SELECT {column} FROM sentiment('t', 'body'{options})", [texts]).fetchall()
    return [value for (value,) in found]


@pytest.mark.parametrize("options", ["", ", stem := true, stopwords := true, ngrams := 2"])
def test_labels(con, options):
    expected = {
        "The staff were helpful.": "positive",
        "The staff weren’t very helpful.": "negative",
        "Not bad at all": "positive",
        "No problem": "positive",
        "It is not far. Great view": "positive",
        "Not only good": "positive",
        "Great food but rude staff": "negative",
        "I can't stand it": "negative",
        "Here it is :(": "negative",
        "Here it is 😀": "positive",
        "It is not": "neutral",
        "good": "positive",
        "See http://example.com/good at 8:30": "neutral",
        "": "neutral",
        None: None,
    }
    assert dict(zip(expected, analyse(con, list(expected), options, column="sentiment"), strict=True)) == expected


def test_plain_and_negated_words_score_as_in_vader(con):
    texts = ["a good and lovely day", "this is not good", "a horrible, nasty seat", "good but late and rude"]
    vader = SentimentIntensityAnalyzer()
    assert analyse(con, texts) == pytest.approx([vader.polarity_scores(text)["compound"] for text in texts], abs=1e-4)


def test_degree_and_exclamation_order_the_scores(con):
    scores = analyse(con, ["slightly good", "good", "very good", "very good!", "good " * 1000])
    assert scores == sorted(set(scores))
    assert scores[0] > 0 and scores[-1] <= 1


def test_scores_follow_the_stars_of_the_demo_reviews(con):
    query = """
        WITH reviews AS (FROM duckmine_demo('reviews'))
        SELECT avg((sign(sentiment_score) = sign(stars - 3))::INTEGER) FROM sentiment('reviews', 'body')
        WHERE stars <> 3
    """
    assert con.sql(query).fetchall()[0][0] > 0.9


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_a_lexicon_replaces_the_built_in_one_in_any_unit(con, unit):
    entries = "('Bullish', 2), ('short squeeze', -1), ('short', -2), ('flat', 1), ('FLAT', -1), (NULL, 9), ('a', NULL)"
    lexicon = f"SELECT w, s * {unit} FROM (VALUES {entries}) v(w, s)"
    texts = ["bullish", "not bullish", "a short squeeze", "short", "bullish, short", "flat", "great"]
    expected = [total / (total**2 + 15) ** 0.5 for total in (4, -0.74 * 4, -2, -4, 0, 0, 0)]
    assert analyse(con, texts, ", lexicon := 'lexicon'", lexicon) == pytest.approx(expected)


def test_another_language_with_stems_and_synonyms(con):
    options = ", lexicon := 'lexicon', language := 'german', stem := true, synonyms := MAP {'prima': 'gut'}"
    lexicon = "SELECT 'x' AS note, 1 AS score, 'gut' AS word"
    labels = analyse(con, ["gutes Brot", "kein gutes Brot", "prima"], options, lexicon, "sentiment")
    assert labels == ["positive", "negative", "positive"]


def test_empty_inputs(con):
    assert analyse(con, []) == []
    assert analyse(con, ["", None]) == [0, None]
    assert analyse(con, ["good"], ", lexicon := 'lexicon'", "SELECT 'a', 1 WHERE false") == [0]


def test_a_score_does_not_depend_on_the_neighbouring_rows(con):
    texts = ["it is not", "good", "very", "bad but", "nice", "can't", "stand", "", "but fine"]
    assert analyse(con, texts * 500, ", by := 'body'") == [analyse(con, [text])[0] for text in texts] * 500


@pytest.mark.parametrize(
    ("options", "lexicon", "message"),
    [
        (", language := 'french'", "SELECT 1", "no built-in lexicon"),
        (", lexicon := 'lexicon'", "SELECT 'good' AS word, 'yes' AS score", "number column score"),
        (", lexicon := 'lexicon'", "SELECT 'good' AS word, 'inf'::DOUBLE AS score", "infinity"),
    ],
)
def test_errors(con, options, lexicon, message):
    with pytest.raises(duckdb.Error, match=f"sentiment: .*{message}"):
        analyse(con, ["good"], options, lexicon)


@pytest.mark.parametrize(
    ("label", "texts"),
    [
        ("negative", ["not working 😞", "never again :(", "💔", "👎", "👎🏽", "😡", "no 😢"]),
        ("negative", [f"I don{mark}t like it" for mark in "'’´`ʼ‘"]),
        ("positive", ["no problem 👍", "not late :)", "❤️", "#happy", "lo\xadve it"]),
        (
            "neutral",
            ["@happy_shop it came", "mail help@example.com", "see www.best-shop.de/great", "at great.com", "🚒"],
        ),
    ],
)
def test_faces_apostrophes_and_addresses(con, label, texts):
    con.execute("CREATE OR REPLACE TABLE given AS SELECT unnest(?) AS body", [texts])
    assert con.sql("SELECT body, sentiment FROM sentiment('given', 'body')").fetchall() == [(t, label) for t in texts]


def test_a_lexicon_matches_inside_a_sentence_without_spaces(con):
    con.execute("CREATE OR REPLACE TABLE words AS FROM (VALUES ('喜欢', 1), ('糟糕', -1)) v(word, score)")
    con.execute("CREATE OR REPLACE TABLE given AS SELECT unnest(['我很喜欢这个', '服务很糟糕']) AS body")
    found = con.sql("SELECT sentiment FROM sentiment('given', 'body', 'words')").fetchall()
    assert found == [("positive",), ("negative",)]


def test_outer_spaces_in_the_users_lists_do_not_count(con):
    con.execute("CREATE TABLE t AS SELECT 'the fab chair' AS body; CREATE TABLE own AS SELECT 'fab ' word, 1 score")
    assert con.sql("SELECT sentiment FROM sentiment('t', 'body', lexicon := 'own')").fetchall() == [("positive",)]
    words = "tokenize(body, stopwords := [' the'], synonyms := MAP {'chair ': ' seat'})"
    assert con.sql(f"SELECT {words} FROM t").fetchall() == [(["fab", "seat"],)]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("On hold for 3 hours, please help", "neutral"),
        ("Two days and still no bag. Thanks", "negative"),
        ("Dear team, I would like a refund. Kind regards", "neutral"),
        ("Can you help? It broke. Thank you.", "negative"),
        ("Thanks", "positive"),
        ("Thank you for the upgrade", "positive"),
        ("Got it, thanks!", "positive"),
        ("They were no help", "negative"),
    ],
)
def test_formulas_of_asking_and_signing_off_score_nothing(con, text, label):
    assert analyse(con, [text], column="sentiment") == [label]
