"""A pattern finds in the shapes of texts what it finds in the texts."""

import re

import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given, settings
from hypothesis import strategies as st

from duckmine.plan.misread_text import DATE, NUMBER
from duckmine.plan.text_shapes import TextShapes


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.text("0019.,-€a ", max_size=6), min_size=2, max_size=60, unique=True))
def test_shapes_match_as_their_texts_do_and_give_the_lowest_of_each(texts):
    sliced = pa.array(texts)[1:]
    shapes = TextShapes(sliced)
    for pattern in (NUMBER, DATE, r"^0\d+$"):
        assert shapes.match(pattern).tolist() == pc.match_substring_regex(sliced, pattern).to_pylist()
    lowest = {re.sub(r"[1-9]|(?<=\d)0", "1", text): text for text in sorted(texts[1:], reverse=True)}
    assert shapes.examples(shapes.match("")) == sorted(lowest.values())
