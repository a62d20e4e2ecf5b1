"""The two passes over streamed text: partial sums for SQL to add up, then each document's weights."""

from __future__ import annotations

from typing import Any

from duckmine.declare.steps import (
    RESULT,
    SourceStream,
    Tables,
    Transform,
    stream_step,
)
from duckmine.encode.arrow import Columns, lists, one_array
from duckmine.plan.call import Call
from duckmine.plan.queries import uncollated
from duckmine.plan.side_tables import SideTable
from duckmine.plan.source import GROUP, Scan
from duckmine.plan.sql import aliased, literal, template
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pa
from duckmine.text.counts import Weighting, count_tokens
from duckmine.text.runs import Tokens
from duckmine.text.strings import arrow_of, spans_of


def _tally(tokens: Tokens, batch: pa.RecordBatch) -> np.ndarray:
    from duckmine.kernels.text.counting import tally

    return tally(tokens.offsets, tokens.codes, len(tokens.strings), batch["group"].to_numpy().astype(np.int32))


def _on_first_row(columns: dict[str, Any], rows: int) -> Columns:
    return {name: lists(np.minimum(np.arange(rows + 1), 1) * len(values), values) for name, values in columns.items()}


_DOCUMENTS = {GROUP: "INTEGER[]", "term": "VARCHAR[]", "documents": "INTEGER[]"}


@stream_step(_DOCUMENTS)
def count_documents(call: Call, _: Any) -> Transform:
    """How many of the batch's documents hold each term, in each group."""

    def transform(batch: pa.RecordBatch) -> Columns:
        terms = call["tokenizer"].first_pass(batch["text"])
        group, codes, _, documents = _tally(terms, batch)
        columns = {GROUP: group, "term": arrow_of(terms.strings, codes), "documents": documents}
        return _on_first_row(columns, len(batch))

    return transform


@stream_step({**_DOCUMENTS, "word": "VARCHAR[]", "count": "INTEGER[]"})
def count_words(call: Call, _: Any) -> Transform:
    """The count of each spelling in each group. The first spelling of a term carries the term's documents."""

    def transform(batch: pa.RecordBatch) -> Columns:
        words, terms = call["tokenizer"].words_and_terms(batch["text"])
        group, codes, count, documents = _tally(words, batch)
        term_of_word = np.empty(len(words.strings), np.int32)
        term_of_word[words.codes] = terms.codes
        if terms is not words:
            # Both tallies are in order of first appearance.
            _, firsts = np.unique(group.astype(np.int64) << 32 | term_of_word[codes], return_index=True)
            documents = np.zeros_like(count)
            documents[np.sort(firsts)] = _tally(terms, batch)[3]
        strings = {"term": arrow_of(terms.strings, term_of_word[codes]), "word": arrow_of(words.strings, codes)}
        return _on_first_row({GROUP: group, **strings, "count": count, "documents": documents}, len(batch))

    return transform


class _KeptTerms:
    """The vocabulary that SQL has chosen: entries of group, term and inverse document frequency."""

    def __init__(self, entries: pa.Table, by_group: bool) -> None:
        from duckmine.kernels.text.spans import Spans
        from duckmine.kernels.text.vocabulary import Vocabulary

        require_memory(4 * entries.nbytes, f"a vocabulary of {len(entries):,} terms", "raise min_docs")
        groups, terms, idf = map(one_array, entries.columns)
        self._vocabulary, self._idf = Vocabulary(0 if by_group else len(terms)), idf.to_numpy()
        numbers = self._vocabulary.add(spans_of(terms))
        self._entries = Vocabulary.of(Spans.from_pairs(groups.to_numpy(), numbers)) if by_group else None

    def select(self, tokens: Tokens, groups: np.ndarray) -> tuple[Tokens, np.ndarray]:
        """The kept ones of compact tokens, and each code's inverse document frequency. Groups share no code."""
        entries = self._vocabulary.find(tokens.strings)  # with one group, the terms are the entries
        if self._entries is not None:
            groups, numbers = groups[tokens.documents()], entries[tokens.codes]
            tokens, examples = tokens.apart(groups)
            entries = self._entries.find(tokens.strings.from_pairs(groups[examples], numbers[examples]))
        kept = entries >= 0
        if not kept.all():
            tokens = tokens.recoded(np.where(kept, kept.cumsum() - 1, -1).astype(np.int32), tokens.strings[kept])
        return tokens, self._idf[entries[kept]]


@stream_step({"terms": "VARCHAR[]", "weights": "DOUBLE[]"})
def weigh_documents(call: Call, tables: Tables) -> Transform:
    """Each document's terms, in order of first appearance, and their weights. NULL text gives NULL."""
    weighting = Weighting.from_values(call.values)
    kept = _KeptTerms(tables["vocabulary"], bool(call.by)) if weighting.needs_vocabulary else None

    def transform(batch: pa.RecordBatch) -> Columns:
        tokens = call["tokenizer"].last_pass(batch["text"])
        tokens, idf = kept.select(tokens, batch["group"].to_numpy()) if kept else (tokens, np.empty(0))
        weights = weighting.apply(count_tokens(tokens), idf)
        missing = batch["text"].is_null().to_numpy(zero_copy_only=False)
        terms = pa.DictionaryArray.from_arrays(weights.indices, arrow_of(tokens.strings), safe=False)
        return {"terms": lists(weights.indptr, terms, missing), "weights": lists(weights.indptr, weights.data, missing)}

    return transform


def _sent(call: Call) -> dict[str, str]:
    return {"text": f"{call['text'].sql}::VARCHAR", "group": GROUP if call.by else "0::INTEGER"}


def partial_sums(call: Call, step: SourceStream, scan: Scan) -> str:
    columns = {name: f"unnest({RESULT}.{name})" for name in step.results}
    columns |= {name: uncollated(call, columns[name]) for name in ("term", "word") if name in columns}
    return f"SELECT {aliased(columns)} FROM ({step.sql(call, scan, _sent(call))})"


def weighted_documents(call: Call, scan: Scan) -> str:
    """The scan's rows with each document's terms and weights in `RESULT`."""
    weighting = Weighting.from_values(call.values)
    if not weighting.needs_vocabulary:
        return weigh_documents.sql(call, scan, _sent(call))
    vocabulary = template(
        "text_vocabulary",
        partial_sums=partial_sums(call, count_documents, scan),
        relation=scan.relation,
        low="documents::DOUBLE / total" if type(weighting.min_docs) is float else "documents",
        high="documents::DOUBLE / total" if type(weighting.max_docs) is float else "documents",
        min_docs=literal(weighting.min_docs),
        max_docs=literal(weighting.max_docs),
        **_sent(call),
    )
    tables = {"vocabulary": SideTable.of(f"({vocabulary})", "group", "term", "idf")}
    return weigh_documents.sql(call, scan, _sent(call), tables)
