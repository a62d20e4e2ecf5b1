import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter

import duckmine


@pytest.mark.parametrize(("kind", "media_type"), [("svg", "image/svg+xml"), ("png", "image/png")])
def test_ipython_shows_the_plot_of_a_relation_a_cursor_or_a_frame(con, kind, media_type):
    frame = pd.DataFrame({"fruit": ["quince"]})  # noqa: F841
    query = f"FROM plot_bar('frame', 'fruit', format := '{kind}')"
    images = [duckmine.plot(con.sql(query)), duckmine.plot(con.execute(query)), duckmine.plot(con.sql(query).df())]
    assert {image.content for image in images} == {con.execute(query).fetchone()[0]}
    shown, _ = DisplayFormatter().format(images[0])
    assert set(shown) == {"text/plain", media_type}
    assert len(shown["text/plain"]) < 80


@pytest.mark.parametrize("query", ["SELECT 1", "SELECT 'a'::BLOB", "FROM range(2)", "FROM range(0)"])
def test_a_result_that_is_no_plot_is_refused(con, query):
    with pytest.raises(ValueError, match=r"the result is (empty|not one plot)"):
        duckmine.plot(con.sql(query))
