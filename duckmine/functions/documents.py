"""What documents are about."""

from __future__ import annotations

from typing import Annotated

from duckmine.declare import (
    Call,
    Columns,
    Count,
    Groups,
    Labels,
    Like,
    Reference,
    TooFewRows,
    np,
    row_function,
    summary_function,
    up_to,
)
from duckmine.text.inputs import Prose
from duckmine.text.options import DocumentLimit, Weight
from duckmine.text.phrases import Phrasing, find_phrases
from duckmine.text.topics import TOPIC_COLUMNS, TopicFinder, TopicText, TopicTokenizing

TopicCount = Annotated[int, up_to(1000)]


@row_function(
    adds=TOPIC_COLUMNS,
    example="SELECT topic, topic_words, count(*) AS n FROM topics('reviews', 'body', 3) GROUP BY ALL ORDER BY topic",
)
def topics(
    call: Call,
    text: TopicText,
    k: TopicCount,
    tokenizer: TopicTokenizing,
    groups: Groups,
    seed: int,
    weight: Weight = "tfidf",
    min_docs: DocumentLimit = 1,
    max_docs: DocumentLimit | None = None,
    reference: Reference | None = None,
) -> Columns:
    """Finds `k` topics, and adds each text's chief `topic`, its share `topic_weight`, and its ten `topic_words`.

    Topics are numbered from 1, largest first. A text that has no word of any topic gets NULL. The words are whole,
    even with `stem := true`. Markup, links and @names are left out, and so are numbers and lone letters unless there
    is a `pattern`. The other options are those of `dtm`. The method is non-negative matrix factorisation.
    With `reference`, the topics and their numbers are those of that table's texts.
    """
    return TopicFinder(k, tokenizer, call.values, seed).of_groups(text, groups, reference)


@summary_function(
    returns={"label": Like("label"), "phrase": "VARCHAR", "count": "BIGINT", "score": "DOUBLE", "rank": "INTEGER"},
    example="FROM key_phrases('reviews', 'body', 'stars', top := 2)",
)
def key_phrases(
    text: Prose, rules: Phrasing, label: Labels | None = None, top: Count = 20, min_count: Count = 2
) -> Columns:
    """Finds the `top` phrases of words that belong together, as `phrase`, `count`, `score` and `rank`.

    With `label`, it finds the phrases that set each label apart from the others, and the result starts with `label`.
    `score` is the log-likelihood ratio G². A phrase is in lower case, crosses no punctuation, and keeps the "not"
    before it. It may have a stop word inside, but none of `extra_stopwords`.
    """
    texts, codes, starts = text.values, np.array([-1]), np.array([0])
    if label is not None:
        order = np.argsort(label.codes, kind="stable")
        texts = texts.take(order)
        codes, starts = np.unique(label.codes[order], return_index=True)
        if len(codes) < 2:
            raise TooFewRows(2, 1, "setting a label apart", "labels")
    parts = find_phrases(texts, starts, rules, top, min_count)
    found = [each for part in parts for each in part]
    return {
        "label": [None] * len(found) if label is None else label.text(np.repeat(codes, list(map(len, parts)))),
        "phrase": [written for written, _ in found],
        "count": [phrase.uses for _, phrase in found],
        "score": [phrase.score for _, phrase in found],
        "rank": [rank + 1 for part in parts for rank in range(len(part))],
    }
