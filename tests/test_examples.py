from pathlib import Path

import pytest

import duckmine

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.sql"))
FUNCTIONS = dict(duckmine.connect().sql("SELECT name, example FROM duckmine_functions()").fetchall())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_has_an_example_that_calls_it_and_gives_rows(con, name):
    assert f"{name}(" in FUNCTIONS[name]
    assert con.sql(FUNCTIONS[name]).fetchall()


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)
def test_every_query_in_an_example_script_gives_rows(con, script):
    for statement in con.extract_statements(script.read_text("utf-8")):
        result = con.sql(statement.query)
        assert result is None or result.fetchall(), statement.query
