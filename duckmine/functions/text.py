"""Text: tokens, term counts and document-term matrices."""

from __future__ import annotations

from duckmine.core.scalars import scalar_function
from duckmine.core.text_tokens import Tokenizing
from duckmine.runtime.lazy import pa


@scalar_function(
    takes="VARCHAR",
    returns="VARCHAR[]",
    example="SELECT tokenize('The flights were delayed, again!', stem := true, stopwords := true) AS tokens",
)
def tokenize(text: pa.Array, tokenizer: Tokenizing) -> pa.Array:
    """The words of a text, as a list, in lower case and NFC.

    A word is a run of Unicode letters, digits and marks, with inner apostrophes kept. `pattern` is a regular
    expression (RE2, as in DuckDB) to match in the lower-cased text instead. Then, in this order: `synonyms`, a MAP,
    replaces words; `stopwords`, true or a list, drops words; `stem` cuts them to their Snowball stems; and
    `ngrams := 2` adds pairs of neighbours (`[2, 2]` gives the pairs alone). `language` picks the stop words and stems.
    """
    return tokenizer.terms(text).to_lists()
