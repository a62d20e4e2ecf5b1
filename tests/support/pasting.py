"""Pastes the remedies of `column_profile` into a call of `train`, as a user would."""

import re

_REPLACED = re.compile(r'SELECT \* REPLACE \((.* AS "(?:[^"]|"")+")\)')
_EXCLUDED = re.compile(r"exclude := \[('(?:[^']|'')+')\]")
_TEXT = re.compile(r"preprocess := \{text: ('(?:[^']|'')+')\}")
_TOGETHER = re.compile(r"together := '(?:[^']|'')+'")
_METHOD = re.compile(r"method := '\w+'")


def with_remedies(warnings, source, target):
    """A query that trains on the source. Columns are converted or read as words if they can be, and else left out."""
    replaced = {}
    excluded = []
    texts = []
    together = []
    options = []
    for warning in warnings:
        if found := _REPLACED.search(warning):
            replaced.setdefault(found[1].rpartition(" AS ")[2], found[1])
        elif found := _TEXT.search(warning):
            texts.append(found[1])
        elif found := _EXCLUDED.search(warning):
            excluded.append(found[1])
            together += _TOGETHER.findall(warning)
        else:
            options.append(_METHOD.search(warning)[0])
    if texts := [text for text in texts if text not in excluded]:
        options.append(f"preprocess := {{text: [{', '.join(texts)}]}}")
    columns = f"* REPLACE ({', '.join(replaced.values())})" if replaced else "*"
    options += [f"exclude := [{', '.join(excluded)}]", "options := {rounds: 2}", *together[:1]]
    fixed = f"SELECT {columns} FROM query_table('{source}')"
    return f"WITH fixed AS ({fixed}) FROM train('fixed', ['*'], '{target}', {', '.join(options)})"
