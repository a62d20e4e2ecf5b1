"""Topics of documents: their term weights, factorised, and the words that show each topic."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.encode.arrow import Columns
from duckmine.plan.call import Call
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pa, pc
from duckmine.text.counts import Weighting, count_matrix
from duckmine.text.options import TOKEN_DEFAULTS, TextOptions
from duckmine.text.tokens import Tokenizer, TokenKind, tokenizer_for

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_WORDS_SHOWN = 10
_NOISE = 1e-4  # a weight in a vector of length 1 that is only rounding


class _TopicTokens(TokenKind):
    """Its tokenizer does not stem, so that the words as they were written can be counted."""

    def check(self, name: str, value: Any, call: Call) -> Tokenizer:
        options = TextOptions.from_values(call.values)
        return tokenizer_for(replace(options, stem=False, drops_numbers=options.pattern is None))


TopicTokenizing = Annotated[Tokenizer, _TopicTokens(TOKEN_DEFAULTS | {"stopwords": True})]


def find_topics(text: pa.Array, k: int, tokenizer: Tokenizer, values: dict[str, Any], seed: int) -> Columns:
    """`values` are the call's, with the options of `dtm`."""
    from duckmine.kernels.text.factorization import factorize

    counts, words = count_matrix(tokenizer, text)
    if values["stem"]:
        counts, words = _by_stem(counts, words, TextOptions.from_values(values))
    matrix, words = _weighted(counts, words, Weighting.from_values(values))
    has_terms = int(np.count_nonzero(np.diff(matrix.indptr)))
    if has_terms < k:
        raise TooFewRows(k, has_terms, f"k := {k}", "texts (with words that stopwords, min_docs and max_docs keep)")
    purpose = f"{k:,} topics of {len(text):,} texts and {len(words):,} terms"
    require_memory(20 * (k + 16) * sum(matrix.shape) + 32 * matrix.nnz, purpose, "lower k, raise min_docs")
    documents, terms = factorize(_short_ones_damped(matrix), k, seed)
    documents = documents[_first_copies(text)]

    best, weights = documents.argmax(axis=1), documents.max(axis=1).astype(np.float64)
    has_topic = weights > _NOISE
    order = np.argsort(-np.bincount(best[has_topic], minlength=k), kind="stable")
    shown = pa.array([words.take(_telling_terms(terms, topic)).to_pylist() for topic in range(k)])
    return {
        "topic": np.ma.array(np.argsort(order)[best] + 1, mask=~has_topic),
        "topic_weight": weights / np.where(has_topic, documents.sum(axis=1, dtype=np.float64), np.nan),
        "topic_words": shown.take(pa.array(best, mask=~has_topic)),
    }


def _by_stem(counts: csr_array, words: pa.Array, options: TextOptions) -> tuple[csr_array, pa.Array]:
    """One column for all the words of a stem, named by the commonest of them."""
    from scipy.sparse import csr_array

    runs = [word.split(" ") for word in words.to_pylist()]
    stems = iter(options.stems([word for run in runs for word in run]))
    encoded = pa.array([" ".join(next(stems) for _ in run) for run in runs], pa.large_string()).dictionary_encode()
    stem_of_word = encoded.indices.to_numpy()
    order = np.lexsort((-counts.sum(axis=0), stem_of_word))
    commonest = order[np.diff(stem_of_word[order], prepend=-1) > 0]
    merged = csr_array((counts.data, stem_of_word[counts.indices], counts.indptr), (counts.shape[0], len(commonest)))
    merged.sum_duplicates()
    return merged, words.take(commonest)


def _weighted(counts: csr_array, words: pa.Array, weighting: Weighting) -> tuple[csr_array, pa.Array]:
    """Under TF-IDF a count is 1 + ln(count), since a word that a text has used once is likely to come again."""
    kept, idf = weighting.choose(np.bincount(counts.indices, minlength=len(words)), counts.shape[0])
    if len(kept) < len(words):
        counts, words = counts[:, kept], words.take(kept)
    if weighting.weight == "tfidf":
        counts.data = 1 + np.log(counts.data)
    return weighting.apply(counts, idf), words


def _short_ones_damped(matrix: csr_array) -> csr_array:
    """A text of one word is wholly that word, so that "Thanks!" would otherwise get a topic before any subject."""
    lengths = np.diff(matrix.indptr)
    matrix.data *= np.repeat(np.sqrt(np.minimum(lengths / np.median(lengths[lengths > 0]), 1)), lengths)
    return matrix


def _first_copies(text: pa.Array) -> np.ndarray:
    """For each text, the first of its neighbours that are the same. BLAS may round equal rows differently."""
    is_new = np.append(True, pc.not_equal(text[1:], text[:-1]).to_numpy(zero_copy_only=False))
    return np.flatnonzero(is_new)[is_new.cumsum() - 1]


def _telling_terms(terms: np.ndarray, topic: int) -> np.ndarray:
    """By their weight in the topic times the topic's share of them, which puts back the words that all topics use."""
    present = np.flatnonzero(terms[:, topic] > _NOISE)
    relevance = terms[present, topic] ** 2 / terms[present].sum(axis=1)
    return present[np.argsort(-relevance, kind="stable")[:_WORDS_SHOWN]]
