"""The two passes over streamed text: partial sums for SQL to add up, then each document's weights."""

from __future__ import annotations

from typing import Any

from duckmine.core.arrow import Columns, lists
from duckmine.core.call import Call
from duckmine.core.groups import GROUP
from duckmine.core.streaming import Transform, stream_step
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pa
from duckmine.text.counts import Weighting, count_tokens, renumbered, vocabulary_of
from duckmine.text.runs import Tokens
from duckmine.text.tokens import spans_of


def _by_group(batch: pa.RecordBatch) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The texts sorted by group, the groups, and the offsets of their texts."""
    batch = batch.sort_by("group")
    groups, starts = np.unique(batch["group"].to_numpy(), return_index=True)
    return batch["text"], groups, np.append(starts, len(batch))


def _tally(tokens: Tokens, groups: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of group, code and how often the group's documents hold the code."""
    counts = count_tokens(Tokens(tokens.offsets[offsets], tokens.codes, tokens.strings))
    return np.repeat(groups, np.diff(counts.indptr)), counts.indices, counts.data.astype(np.int64)


def _once_each(tokens: Tokens) -> Tokens:
    """Each document's tokens without repeats."""
    counts = count_tokens(tokens)
    return Tokens(counts.indptr.astype(np.int64), counts.indices, tokens.strings)


def _on_first_row(columns: dict[str, Any], rows: int) -> Columns:
    return {name: lists(np.minimum(np.arange(rows + 1), 1) * len(values), values) for name, values in columns.items()}


_DOCUMENTS = {GROUP: "INTEGER[]", "term": "VARCHAR[]", "documents": "BIGINT[]"}


@stream_step(_DOCUMENTS)
def count_documents(call: Call, _: Any) -> Transform:
    """How many of the batch's documents hold each term, in each group."""

    def transform(batch: pa.RecordBatch) -> Columns:
        text, groups, offsets = _by_group(batch)
        terms = call["tokenizer"].terms(text)
        group, codes, documents = _tally(_once_each(terms), groups, offsets)
        return _on_first_row({GROUP: group, "term": terms.strings.take(codes), "documents": documents}, len(batch))

    return transform


@stream_step({**_DOCUMENTS, "word": "VARCHAR[]", "count": "BIGINT[]"})
def count_words(call: Call, _: Any) -> Transform:
    """The count of each spelling in each group. The first spelling of a term carries the term's documents."""

    def transform(batch: pa.RecordBatch) -> Columns:
        text, groups, offsets = _by_group(batch)
        words, terms = call["tokenizer"].words_and_terms(text)
        group, codes, count = _tally(words, groups, offsets)
        term_of_word = np.empty(len(words.strings), np.int32)
        term_of_word[words.codes] = terms.codes
        # Both tallies are in order of first appearance.
        _, firsts = np.unique(group.astype(np.int64) << 32 | term_of_word[codes], return_index=True)
        documents = np.zeros_like(count)
        documents[np.sort(firsts)] = _tally(_once_each(terms), groups, offsets)[2]
        strings = {"term": terms.strings.take(term_of_word[codes]), "word": words.strings.take(codes)}
        return _on_first_row({GROUP: group, **strings, "count": count, "documents": documents}, len(batch))

    return transform


class _KeptTerms:
    """The vocabulary that SQL has chosen: entries of group, term and inverse document frequency."""

    def __init__(self, entries: pa.StructArray) -> None:
        require_memory(4 * entries.nbytes, f"a vocabulary of {len(entries):,} terms", "raise min_docs")
        groups, terms, idf = entries.flatten()
        self.vocabulary = vocabulary_of(terms)
        columns = self.vocabulary.find(spans_of(terms))
        keys = groups.to_numpy().astype(np.int64) << 32 | columns
        order = np.argsort(keys)
        self.keys, self.idf, self.terms = keys[order], idf.to_numpy()[order], terms.cast(pa.large_string()).take(order)

    def select(self, tokens: Tokens, groups: np.ndarray | None) -> Tokens:
        """The tokens with their entries as codes, or -1. With one group, entries are numbered as the vocabulary is."""
        codes = renumbered(tokens, self.vocabulary).codes
        if groups is not None and len(self.keys):
            keys = groups.astype(np.int64)[tokens.documents()] << 32 | codes
            entries = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
            codes = np.where(self.keys[entries] == keys, entries, -1).astype(np.int32)
        return Tokens(tokens.offsets, codes, self.terms)


@stream_step({"terms": "VARCHAR[]", "weights": "DOUBLE[]"})
def weigh_documents(call: Call, context: pa.Array) -> Transform:
    """Each document's terms, in order of first appearance, and their weights. NULL text gives NULL."""
    weighting = Weighting.from_values(call.values)
    kept = _KeptTerms(context.flatten()) if weighting.needs_vocabulary else None

    def transform(batch: pa.RecordBatch) -> Columns:
        tokens = call["tokenizer"].terms(batch["text"])
        if kept:
            tokens = kept.select(tokens, batch["group"].to_numpy() if call.by else None)
        weights = weighting.apply(count_tokens(tokens), kept.idf if kept else np.empty(0))
        missing = batch["text"].is_null().to_numpy(zero_copy_only=False)
        return {
            "terms": lists(weights.indptr, tokens.strings.take(weights.indices), missing),
            "weights": lists(weights.indptr, weights.data, missing),
        }

    return transform
