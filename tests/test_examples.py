import pytest

import duckmine

FUNCTIONS = dict(duckmine.connect().sql("SELECT name, example FROM duckmine_functions()").fetchall())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_has_an_example_that_calls_it_and_gives_rows(con, name):
    assert f"{name}(" in FUNCTIONS[name]
    assert con.sql(FUNCTIONS[name]).fetchall()
