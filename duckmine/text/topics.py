"""Topics of documents: their term weights, factorised, and the words that show each topic."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from duckmine.encode.arrow import Columns, to_batch
from duckmine.encode.groups import Groups
from duckmine.encode.inputs import ColumnInput, Input
from duckmine.encode.reference import ReferenceRows
from duckmine.plan.call import Call
from duckmine.plan.schema import Column
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.side_by_side import parallel_groups
from duckmine.runtime.threads import map_at_once, threads_worth
from duckmine.text.counts import Weighting, count_matrix
from duckmine.text.inputs import ProseInput, Texts
from duckmine.text.options import TOKEN_DEFAULTS, TextOptions
from duckmine.text.tokens import Tokenizer, TokenKind, tokenizer_for

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TOPIC_COLUMNS = {"topic": "INTEGER", "topic_weight": "DOUBLE", "topic_words": "VARCHAR[]"}
_WORDS_SHOWN = 10
_NOISE = 1e-4  # a weight in a vector of length 1 that is only rounding


class _TopicTokens(TokenKind):
    """Its tokenizer does not stem, so that the words as they were written can be counted."""

    def check(self, name: str, value: Any, call: Call) -> Tokenizer:
        options = TextOptions.from_values(call.values)
        return tokenizer_for(replace(options, stem=False, drops_numbers=options.pattern is None))


TopicTokenizing = Annotated[Tokenizer, _TopicTokens(TOKEN_DEFAULTS | {"stopwords": True})]


class _TopicText(ProseInput):
    def in_reference(self, call: Call) -> Input:
        assert call.teacher is not None
        column = call.teacher.column(self.column.name, "text")
        if not _is_prose(column):
            raise UserError(f"column {column.name!r} in reference is {column.short_type}, but must be text; cast it")
        return ProseInput(column)


def _is_prose(column: Column) -> bool:
    return column.is_text or column.type == '"NULL"'


TopicText = Annotated[Texts, ColumnInput(_TopicText, "text", _is_prose)]


class _Counts(NamedTuple):
    """For each column of the matrix, its term, which may be a stem, and the commonest word behind that."""

    matrix: csr_array
    terms: pa.Array
    words: pa.Array


@dataclass
class TopicFinder:
    """`values` are the call's, with the options of `dtm`."""

    k: int
    tokenizer: Tokenizer
    values: dict[str, Any]
    seed: int

    def of_groups(self, texts: Texts, groups: Groups, reference: ReferenceRows | None) -> Columns:
        """A group with too few texts to learn from gets NULLs."""

        def answer(group: int) -> pa.RecordBatch:
            own = _of_group(texts, groups, group)
            try:
                if reference:
                    return self._topics(_of_group(reference["text"], reference.groups, group), own)
                return self._topics(own)
            except TooFewRows:
                if not groups.grouped:
                    raise
            return to_batch(dict.fromkeys(TOPIC_COLUMNS, pa.nulls(len(own))), TOPIC_COLUMNS)

        sizes = groups.sizes + reference.groups.sizes if reference else groups.sizes
        table = pa.Table.from_batches(parallel_groups(answer, range(len(groups)), sizes))
        return {name: table[name] for name in TOPIC_COLUMNS}

    def _topics(self, known: pa.Array, new: pa.Array | None = None) -> pa.RecordBatch:
        """The topics of the `known` texts, given to the `new` ones if there are any."""
        from duckmine.kernels.text.factorization import factorize, project

        counts = self._counts(known)
        weighting = Weighting.from_values(self.values)
        kept, idf = weighting.choose(np.bincount(counts.matrix.indices, minlength=len(counts.terms)), len(known))
        matrix = _weighted(counts.matrix[:, kept] if len(kept) < len(counts.terms) else counts.matrix, weighting, idf)
        self._require_enough(matrix)
        documents, terms = factorize(_short_ones_damped(matrix), self.k, self.seed)
        documents = documents[_first_copies(known)]
        sizes = np.bincount(documents.argmax(axis=1)[documents.max(axis=1) > _NOISE], minlength=self.k)
        numbers = np.argsort(np.argsort(-sizes, kind="stable")) + 1
        if new is not None:
            matrix = _in_terms(self._counts(new), counts.terms.take(kept))
            documents = project(_weighted(matrix, weighting, idf), terms)
        words = counts.words.take(kept)
        telling = map_at_once(threads_worth(terms.size), partial(_telling_terms, terms), range(self.k))
        shown = pa.array([words.take(each).to_pylist() for each in telling])
        return to_batch(_chief_topics(documents, numbers, shown), TOPIC_COLUMNS)

    def _counts(self, text: pa.Array) -> _Counts:
        matrix, words = count_matrix(self.tokenizer, text)
        if self.values["stem"]:
            return _by_stem(matrix, words, TextOptions.from_values(self.values))
        return _Counts(matrix, words, words)

    def _require_enough(self, matrix: csr_array) -> None:
        k = self.k
        has_terms = int(np.count_nonzero(np.diff(matrix.indptr)))
        if has_terms < k:
            unit = "texts in reference" if self.values["reference"] else "texts"
            raise TooFewRows(
                k, has_terms, f"k := {k}", f"{unit} (with words that stopwords, min_docs and max_docs keep)"
            )
        purpose = f"{k:,} topics of {matrix.shape[0]:,} texts and {matrix.shape[1]:,} terms"
        require_memory(20 * (k + 16) * sum(matrix.shape) + 32 * matrix.nnz, purpose, "lower k, raise min_docs")


def _of_group(texts: Texts, groups: Groups, group: int) -> pa.Array:
    return texts.values[groups.offsets[group] : groups.offsets[group + 1]]


def _chief_topics(documents: np.ndarray, numbers: np.ndarray, shown: pa.Array) -> Columns:
    best = documents.argmax(axis=1)
    weights = documents.max(axis=1).astype(np.float64)
    has_topic = weights > _NOISE
    return {
        "topic": np.ma.array(numbers[best], mask=~has_topic),
        "topic_weight": weights / np.where(has_topic, documents.sum(axis=1, dtype=np.float64), np.nan),
        "topic_words": shown.take(pa.array(best, mask=~has_topic)),
    }


def _by_stem(counts: csr_array, words: pa.Array, options: TextOptions) -> _Counts:
    """One column for all the words of a stem."""
    from scipy.sparse import csr_array

    runs = [word.split(" ") for word in words.to_pylist()]
    stems = iter(options.stems([word for run in runs for word in run]))
    encoded = pa.array([" ".join(next(stems) for _ in run) for run in runs], pa.large_string()).dictionary_encode()
    stem_of_word = encoded.indices.to_numpy()
    order = np.lexsort((-counts.sum(axis=0), stem_of_word))
    commonest = order[np.diff(stem_of_word[order], prepend=-1) > 0]
    merged = csr_array((counts.data, stem_of_word[counts.indices], counts.indptr), (counts.shape[0], len(commonest)))
    merged.sum_duplicates()
    return _Counts(merged, encoded.dictionary, words.take(commonest))


def _in_terms(counts: _Counts, terms: pa.Array) -> csr_array:
    """The counts with a column for each of those terms, and for no other."""
    from scipy.sparse import csr_array

    places = pc.index_in(counts.terms, terms).fill_null(-1).to_numpy()
    known = np.flatnonzero(places >= 0)
    matrix = counts.matrix[:, known]
    shape = matrix.shape[0], len(terms)
    return csr_array((matrix.data, places[known][matrix.indices], matrix.indptr), shape).sorted_indices()


def _weighted(counts: csr_array, weighting: Weighting, idf: np.ndarray) -> csr_array:
    """Under TF-IDF a count is 1 + ln(count), since a word that a text has used once is likely to come again."""
    if weighting.weight == "tfidf":
        counts.data = 1 + np.log(counts.data)
    return weighting.apply(counts, idf)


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
