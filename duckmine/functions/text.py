"""Text: tokens, term counts and document-term matrices."""

from __future__ import annotations

from typing import Literal

from duckmine.declare import (
    RESULT,
    AnyColumn,
    Call,
    Column,
    Source,
    TextColumn,
    lists,
    np,
    pa,
    scalar_function,
    sql_function,
)
from duckmine.plan.queries import refusal
from duckmine.plan.source import GROUP, ROW
from duckmine.plan.sql import aliased, template
from duckmine.runtime.errors import not_an_id
from duckmine.text.counts import Weighting
from duckmine.text.embedding import EmbeddingModel
from duckmine.text.options import DocumentLimit, Weight
from duckmine.text.term_steps import count_words, partial_sums, weighted_documents
from duckmine.text.tokens import Tokenizing


@scalar_function(
    takes="VARCHAR",
    returns="VARCHAR[]",
    example="SELECT tokenize('The flights were delayed, again!', stem := true, stopwords := true) AS tokens",
)
def tokenize(text: pa.Array, tokenizer: Tokenizing) -> pa.Array:
    """Splits a text into a list of its words, in lower case and NFC.

    A word is a run of Unicode letters, digits and marks, with inner apostrophes kept. Scripts without spaces,
    such as Chinese, Japanese and Thai, give overlapping pairs of characters. `pattern` is a regular
    expression (RE2, as in DuckDB) to match in the lower-cased text instead. Then, in this order: `synonyms`, a MAP,
    replaces words or phrases; `stopwords`, true or a list, drops words, and the list `extra_stopwords` drops more;
    `stem` cuts them to their Snowball stems; and `ngrams := 2` adds pairs of neighbours (`[2, 2]` gives the pairs
    alone). `language` picks the stop words and stems. `stopwords := true` also drops markup, links and @names.
    """
    return tokenizer.terms(text).to_lists()


@sql_function(example="FROM terms('reviews', 'body', stem := true, stopwords := true) LIMIT 10")
def terms(call: Call, source: Source, text: TextColumn, tokenizer: Tokenizing) -> str:
    """Lists every `term` in a text column, commonest first, with its `count` and the number of `documents` with it.

    `word` is the term's commonest spelling before stemming, and the first in sort order on a tie. The other options
    are those of `tokenize`.
    """
    call.check_summary(["term", "word", "count", "documents"])
    scan = source.kept(_needed(call, text))
    return template(
        "text_terms",
        ctes=scan.ctes,
        keys="".join(f"keys.{column.sql}, " for column in call.by),
        partial_sums=partial_sums(call, count_words, scan),
        join_groups=f"JOIN __duckmine_groups keys USING ({GROUP})" if call.by else "",
    )


@sql_function(example="FROM dtm('reviews', 'body', 'id', weight := 'tfidf', stopwords := true) ORDER BY ALL LIMIT 10")
def dtm(
    call: Call,
    source: Source,
    text: TextColumn,
    id: AnyColumn,
    tokenizer: Tokenizing,
    weight: Weight = "count",
    min_docs: DocumentLimit = 1,
    max_docs: DocumentLimit | None = None,
) -> str:
    """Gives the document-term matrix in long form, as `id`, `term` and `value`, with zeros left out.

    Each row of the source is a document, and `id` names a column that tells them apart. A document with no term gets
    one row with a NULL term. `weight` is 'binary', 'count' or 'tfidf' (as in scikit-learn). Terms must be in at least
    `min_docs` and at most `max_docs` documents: a count, or a share such as 0.5. The other options are those of
    `tokenize`. `PIVOT ... ON term USING coalesce(sum(value), 0)` makes the matrix wide.
    """
    call.check_summary(["id", "term", "value"])
    scan = source.kept(_needed(call, text, id), read_twice=True)
    repeated = refusal(call, not_an_id(id.name))
    weighted = weighted_documents(call, scan)
    return template("text_dtm", ctes=scan.ctes, keys=source.keys, id=id.sql, weighted=weighted, repeated=repeated)


@sql_function(example="SELECT id, terms FROM vectorize('reviews', 'body', stopwords := true) LIMIT 5", rows=True)
def vectorize(
    call: Call,
    source: Source,
    text: TextColumn,
    tokenizer: Tokenizing,
    weight: Weight = "count",
    min_docs: DocumentLimit = 1,
    max_docs: DocumentLimit | None = None,
) -> str:
    """Adds `terms`, a MAP from each term in the text to its weight, which serves as a sparse feature anywhere.

    The options are those of `dtm`. For a model, use `preprocess` in `train`, which keeps the vocabulary.
    """
    entries = f"list_sort(list_zip({RESULT}.terms, {RESULT}.weights), 'ASC')"
    added = aliased(call.added({"terms": f"CASE WHEN {RESULT}.terms IS NOT NULL THEN map_from_entries({entries}) END"}))
    columns = f"*, row_number() OVER () AS {ROW}" if call.by else "*"
    scan = source.kept(columns, read_twice=Weighting.from_values(call.values).needs_vocabulary)
    unwanted, order = (f"{RESULT}, {GROUP}, {ROW}", f"ORDER BY {ROW} ASC") if call.by else (RESULT, "")
    return f"WITH {scan.ctes} SELECT * EXCLUDE ({unwanted}), {added} FROM ({weighted_documents(call, scan)}) {order}"


@scalar_function(
    takes="VARCHAR",
    returns="FLOAT[]",
    example="SELECT embed('The parcel came late', 'Xenova/all-MiniLM-L6-v2')[:3] AS first_numbers",
)
def embed(text: pa.Array, model: EmbeddingModel, pooling: Literal["mean", "cls"] | None = None) -> pa.Array:
    """Turns a text into a list of numbers that stands for its meaning, for `kmeans`, `neighbors` and `train`.

    It needs `pip install '.[embeddings]'` in a clone. `model` is a folder with an ONNX text encoder, or the name of one
    on the Hugging Face hub, which the first call downloads; `name@revision` picks a revision. No text leaves the
    machine, and no code of the model is run. It reads only files that the connection may read.

    The squares of the numbers add up to 1. The whole of a long text counts, and a text in which the model knows no word
    gets NULL. `pooling` says how tokens become one vector: by default as the model's files say, or else 'mean'.
    """
    distinct = text.dictionary_encode()
    vectors, is_known = model.encoder.embed(distinct.dictionary, pooling)
    return lists(np.arange(len(vectors) + 1) * vectors.shape[1], vectors.ravel(), ~is_known).take(distinct.indices)


def _needed(call: Call, *columns: Column) -> str:
    return ", ".join(column.sql for column in dict.fromkeys([*call.by, *columns]))
