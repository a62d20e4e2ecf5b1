"""Sentiment of text."""

from __future__ import annotations

import math

from duckmine.declare import (
    RESULT,
    AnyTable,
    Call,
    Columns,
    Source,
    Table,
    TextColumn,
    Transform,
    UserError,
    np,
    pa,
    sql_function,
    stream_step,
)
from duckmine.declare.steps import Tables
from duckmine.plan.side_tables import SideTable
from duckmine.plan.source import Scan
from duckmine.plan.sql import aliased
from duckmine.runtime.errors import infinite
from duckmine.text.tokens import Tokenizing


@sql_function(example="SELECT body, sentiment, sentiment_score FROM sentiment('reviews', 'body') LIMIT 5", rows=True)
def sentiment(
    call: Call, source: Source, text: TextColumn, tokenizer: Tokenizing, lexicon: AnyTable | None = None
) -> str:
    """Adds `sentiment_score`, from -1 to 1, and its sign as `sentiment`: 'positive', 'negative' or 'neutral'.

    The score sums the scores of the words, allowing for negation ("not good"), degree ("very good") and contrast
    ("good, but"). English is built in, with VADER's lexicon and emoji; there "please help" and a closing "Thanks" score
    nothing. `lexicon` names a table of `word` and `score` to use instead, on any scale that has 0 for neutral; a word
    may be a phrase. The other options are those of `tokenize`. Stop words score nothing, but still negate.
    """
    language = tokenizer.options.language
    if lexicon is None and language != "english":
        raise UserError(f"there is no built-in lexicon for the language {language!r}; name a table as lexicon")
    score = f"{RESULT}.score"
    label = f"['negative', 'neutral', 'positive'][2 + sign({score})]"
    added = aliased(call.added({"sentiment": label, "sentiment_score": score}))
    scored = _score_texts.sql(
        call, Scan(source.sql), {"text": f"{text.sql}::VARCHAR"}, {"lexicon": _entries(lexicon)} if lexicon else None
    )
    return f"SELECT * EXCLUDE ({RESULT}), {added} FROM ({scored})"


def _entries(lexicon: Table) -> SideTable:
    """The lexicon's words and scores. A table of two columns may name them freely."""
    first, last = lexicon.columns[0], lexicon.columns[-1]
    word, score = lexicon.find("word"), lexicon.find("score")
    if len(lexicon.columns) == 2:
        word, score = (first, last) if first.is_text else (last, first)
    if not (word and score and word.is_text and score.is_number):
        raise UserError(f"lexicon names {lexicon.name!r}, which needs a text column word and a number column score")
    columns = {"word": f"{word.sql}::VARCHAR", "score": score.as_double()}
    return SideTable(f"{lexicon.sql} WHERE trim({columns['word']}) <> '' AND NOT isnan({columns['score']})", columns)


@stream_step({"score": "DOUBLE"})
def _score_texts(call: Call, tables: Tables) -> Transform:
    from duckmine.text.sentiment import Scorer, own_lexicon

    lexicon = None
    if call["lexicon"] is not None:
        entries = [(entry["word"], entry["score"]) for entry in tables["lexicon"].to_pylist()]
        if any(math.isinf(score) for _, score in entries):
            raise infinite("score")
        lexicon = own_lexicon(entries, call["tokenizer"].options.spelling)
    scorer = Scorer(call["tokenizer"].options, lexicon)

    def transform(batch: pa.RecordBatch) -> Columns:
        missing = batch["text"].is_null().to_numpy(zero_copy_only=False)
        return {"score": np.where(missing, np.nan, scorer.score(batch["text"]))}

    return transform
