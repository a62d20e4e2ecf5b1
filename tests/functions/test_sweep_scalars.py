"""Every scalar function against empty, NULL and extreme values, and under other settings."""

import itertools
import math

import pytest
from sweep_calls import SETTINGS, leaves, run

from duckmine.declare.scalars import plain_macros
from duckmine.plan.call import DECLARATIONS
from duckmine.plan.sql import literal

pytestmark = pytest.mark.filterwarnings("error")

LISTS = ["NULL", "[]", "[NULL]", "[0, 0]", "[1, 0]", "[1, 1]", "[true, false]", "[1]", "[1, NULL]"]
LISTS += ["[1e308, -1e308]", "[5e-324, 0]", "['nan'::DOUBLE, 1]", "['inf'::DOUBLE, 1]"]
# `embed` needs a model, and is swept with one in its own tests.
SCALARS = [name for name, declaration in DECLARATIONS.items() if not declaration.planner and name != "embed"]


def change_settings(con):
    con.execute(";".join(f"SET {name} = {literal(value)}" for name, value in SETTINGS.items()))


@pytest.mark.parametrize("name", [macro.name for macro in plain_macros()])
def test_a_pair_of_lists_gives_a_symmetric_number_or_a_refusal_under_any_setting(con, name):
    pairs = [
        pair for pair in itertools.combinations_with_replacement(LISTS, 2) if "[1, 0]" in pair or len({*pair}) == 1
    ]
    plain = [run(con, f"SELECT {name}({a}, {b}) AS value", [name]) for a, b in pairs]
    assert all(value is None or not math.isnan(value) for found in plain for value in leaves(found.rows))
    change_settings(con)
    assert [run(con, f"SELECT {name}({b}, {a}) AS value", [name]) for a, b in pairs] == plain


@pytest.mark.parametrize("name", SCALARS)
def test_any_text_and_any_option_give_an_answer_or_a_refusal_under_any_setting(con, name):
    texts = "(VALUES (NULL), (''), (chr(0)), ('Été ete'), (repeat('a', 100_000))) texts(text)"
    values = ["NULL", "-1", "1e300", "''", "'('", "[]", "[NULL]", "{a: 1}", "MAP {'': NULL}", "true"]
    options = ["", *(f", {p.name} := {value}" for p in DECLARATIONS[name].parameters[1:] for value in values)]
    calls = [f"SELECT {name}(text{option}) AS value FROM {texts}" for option in options]
    plain = [run(con, call, [name]) for call in calls]
    assert plain[0].rows[0] == (None,)
    change_settings(con)
    assert [run(con, call, [name]) for call in calls] == plain
