import re
import unicodedata

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import Stemmer
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

import duckmine
from duckmine.kernels.text.vocabulary import Vocabulary
from duckmine.text import tokens as text_tokens
from duckmine.text.counts import Weighting, count_matrix
from duckmine.text.options import TextOptions
from duckmine.text.strings import arrow_of, spans_of

WORD = r"[\pL\pN][\pL\pN\pM]*(?:'[\pL\pN][\pL\pN\pM]*)*"


@pytest.fixture(scope="module")
def con():
    with duckmine.connect() as connection:
        yield connection


def tokens(con, text, options=""):
    return con.execute(f"SELECT tokenize(?{options and ', ' + options})", [text]).fetchall()[0][0]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("Don't STOP, 'til 4x4 dogs' snake_case!", "", ["don't", "stop", "til", "4x4", "dogs", "snake", "case"]),
        ("don’t", "", ["don't"]),
        ("किताब पढ़ो", "", ["किताब", "पढ़ो"]),
        ("cafe\u0301 CAFÉ", "", ["café", "café"]),
        ("İstanbul ΟΔΟΣ 東京 𝒜𝒷 ❤\ufe0f", "", ["istanbul", "οδος", "東京", "𝒜𝒷"]),
        ("", "", []),
        ("?! ...", "ngrams := 2", []),
        (None, "", None),
        ("very rude", "stem := true, stopwords := true", ["rude"]),
        ("the", "stem := true, stopwords := true", []),
        ("I'm told we've great service", "stopwords := true", ["told", "great", "service"]),
        ("The Cat sat", "stopwords := ['CAT']", ["the", "sat"]),
        ("the cat", "stopwords := []", ["the", "cat"]),
        ("Die Häuser und Katzen", "stem := true, stopwords := true, language := 'German'", ["haus", "katz"]),
        ("a b c", "ngrams := 2", ["a", "b", "c", "a b", "b c"]),
        ("a b c", "ngrams := [2, 5]", ["a b", "b c", "a b c"]),
        ("Wi-Fi costs $5", "pattern := '[a-z-]+'", ["wi-fi", "costs"]),
        ("ab, b", "pattern := '(a?)b*'", ["ab", "b"]),
        ("Wi-Fi, wi fi wi", "synonyms := MAP {'wi-fi': 'wifi'}", ["wifi", "wifi", "wi"]),
        ("a a a b a", "synonyms := MAP {'a a': 'two', 'a b': 'x', 'a b a': 'y', 'a': 'one'}", ["two", "y"]),
        ("ab ab", "pattern := '^a'", ["a"]),
        ("Cafe\u0301, é", r"pattern := '\pL+'", ["café", "é"]),
        (
            "Teh chairs were reclined",
            "synonyms := MAP {'teh': 'the', 'Chairs': 'seats'}, stopwords := true, stem := true, ngrams := 2",
            ["seat", "reclin", "seat reclin"],
        ),
    ],
)
def test_tokens(con, text, options, expected):
    assert tokens(con, text, options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("stem := 'yes'", "stem must be true or false"),
        ("stopwords := 'english'", "stopwords must be true, false or a list"),
        ("language := 'klingon'", "language must be one of"),
        ("language := 'tamil', stopwords := true", "no built-in stop words"),
        ("language := 'korean', stem := true", "no stemmer"),
        ("ngrams := 0", "ngrams must be"),
        ("ngrams := 1e9", "ngrams must be"),
        ("ngrams := [3, 2]", "ngrams must be"),
        ("synonyms := ['a']", "synonyms must be a MAP"),
        ("pattern := '(a'", "pattern is not valid"),
        (r"pattern := '\C'", "whole characters"),
    ],
)
def test_wrong_options_are_named(con, options, message):
    with pytest.raises(duckdb.Error, match=f"tokenize: .*{message}"):
        tokens(con, "a", options)


def test_a_pattern_that_would_backtrack_for_ever_finishes(con):
    assert tokens(con, "a" * 10_000 + "!", "pattern := '(a+)+b'") == []


@given(st.lists(st.text("aAé ßЖ한𝒜7'’\u0301\u093e-\0\n😀", max_size=40), min_size=1), st.integers(0, 70))
def test_words_equal_those_of_a_regular_expression(con, texts, lead):
    texts = [*texts, "b" * lead + "".join(texts)]  # characters fall on every side of a block's end
    normal = [unicodedata.normalize("NFC", text.lower()).replace("’", "'") for text in texts]
    expected = con.execute("SELECT regexp_extract_all(unnest(?), ?)", [normal, WORD]).fetchall()
    assert con.execute("SELECT tokenize(unnest(?))", [texts]).fetchall() == expected
    assert con.execute("SELECT tokenize(unnest(?), pattern := ?)", [normal, WORD]).fetchall() == expected


def test_many_batches_of_long_and_new_words_outgrow_the_memo(con, monkeypatch):
    monkeypatch.setattr(text_tokens, "_MEMO_BYTES", 200_000)
    query = """
        SELECT count(*) FILTER (tokenize(a || ' ' || b) = [a, b])
        FROM (SELECT repeat('x', range % 40) || range AS a, 'w' || range % 7 AS b FROM range(50_000))
    """
    assert con.sql(query).fetchall() == [(50_000,)]


def test_a_vocabulary_numbers_strings_as_a_dict_does():
    """The strings differ in one byte, at any place within or across vectors, and the table has to grow."""
    strings = [
        "a" * place + odd + "a" * (size - place) for size in range(0, 200, 3) for place in range(size) for odd in "\0é"
    ]
    known = ["", *np.random.default_rng(0).choice(np.array(strings, object), len(strings))]
    numbers = {string: number for number, string in enumerate(dict.fromkeys(known))}
    vocabulary = Vocabulary()
    assert vocabulary.add(spans_of(known)).tolist() == [numbers[string] for string in known]
    assert vocabulary.find(spans_of(strings)).tolist() == [numbers.get(string, -1) for string in strings]
    assert arrow_of(vocabulary.strings).to_pylist() == list(numbers)


def test_options_may_differ_from_row_to_row(con):
    rows = "(VALUES ('cats', 'english'), ('Katzen', 'german')) v(t, l)"
    query = f"SELECT tokenize(t, stem := true, language := l) FROM {rows}"
    assert con.sql(query).fetchall() == [(["cat"],), (["katz"],)]


def test_a_learned_vocabulary_and_weights_equal_scikit_learns():
    random = np.random.default_rng(0)
    words = [f"{stem}{ending}" for stem in ("walk", "jump", "play", "rest", "call") for ending in ("", "s", "ed")]
    texts = [" ".join(random.choice(words, random.integers(6))) for _ in range(3000)]
    step = {"stem": True, "ngrams": 2, "weight": "tfidf", "min_docs": 140, "max_docs": 0.38}
    weighting, tokenizer = Weighting.from_values(step), text_tokens.tokenizer_for(TextOptions.from_values(step))
    counts, terms = count_matrix(tokenizer, pa.chunked_array([texts[:100], texts[100:]]))
    kept, idf = weighting.choose(np.count_nonzero(counts.toarray(), axis=0), len(texts))
    weights = weighting.apply(counts[:, kept], idf)

    stem = Stemmer.Stemmer("english").stemWords
    options = {"tokenizer": lambda text: stem(text.split()), "token_pattern": None, "ngram_range": (1, 2)}
    peer = TfidfVectorizer(min_df=140, max_df=0.38, **options).fit(texts)
    assert np.array_equal(counts.toarray(), CountVectorizer(**options).fit_transform(texts).toarray())
    assert terms.take(kept).to_pylist() == list(peer.get_feature_names_out())
    np.testing.assert_allclose(weights.toarray(), peer.transform(texts).toarray())


@pytest.mark.parametrize(
    ("language", "text", "kept"),
    [
        ("french", "C’est qu'il n'est pas d'un bon goût, l'avion", ["bon", "goût", "l'avion"]),
        ("italian", "C'è un gatto e l'ho visto", ["gatto", "visto"]),
    ],
)
def test_stop_words_joined_by_an_apostrophe_are_dropped(con, language, text, kept):
    query = "SELECT tokenize(?, stopwords := true, language := ?)"
    assert con.execute(query, [text, language]).fetchall() == [(kept,)]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("ışık Işık IŞIK İz iz", "language := 'turkish'", ["ışık"] * 3 + ["iz"] * 2),
        ("東京に行く。猫", "", ["東京", "京に", "に行", "行く", "猫"]),
        ("iPhone手机壳12个", "", ["iphone", "手机", "机壳", "12", "个"]),
        ("ข้าวดี", "", ["ข้า", "าว", "วดี"]),
        ("한국어 문장", "", ["한국어", "문장"]),
        ("ser\xadvice ser\u2060vice\u200f", "", ["service"] * 2),
        ("don´t don`t donʼt don‘t 'quoted'", "", ["don't"] * 4 + ["quoted"]),
        ("café ser\xadvice", r"pattern := '\w+'", ["café", "service"]),
        ("café-crème ü", r"pattern := '[\w-]+'", ["café-crème", "ü"]),
        ("à café été x1", r"pattern := '\b\w\w+\b'", ["café", "été", "x1"]),
        ("cat cats éclat cat", r"pattern := '\b(cat|clat|cats)\b'", ["cat", "cats", "cat"]),
        ("é1 é", r"pattern := '[^\W\d]+'", ["é", "é"]),
    ],
)
def test_words_of_any_script_stay_whole(con, text, options, expected):
    assert con.execute(f"SELECT tokenize(?{', ' * bool(options)}{options})", [text]).fetchall() == [(expected,)]


@given(st.lists(st.text("語東かa1 。", max_size=70), min_size=1))
def test_unspaced_letters_give_their_pairs(con, texts):
    def pairs(run):
        return [run] if run.isascii() or len(run) == 1 else [run[at : at + 2] for at in range(len(run) - 1)]

    expected = [([pair for run in re.findall("[語東か]+|[a1]+", text) for pair in pairs(run)],) for text in texts]
    assert con.execute("SELECT tokenize(unnest(?))", [texts]).fetchall() == expected
