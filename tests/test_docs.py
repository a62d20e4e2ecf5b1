import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from shell_support import PATIENCE

from duckmine.cli import main
from duckmine.cli.reference import meaning_of, parameters_of, wording
from duckmine.declare.catalog import entries
from duckmine.plan.call import DECLARATIONS
from duckmine.publishing.script import Result, run_script

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="sql"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


# The reference has only the examples, which test_examples.py runs.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page.stem != "reference"], ids=lambda page: page.name
)
def test_the_sql_on_a_page_runs_in_order_and_each_query_has_rows(con, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page):
        assert all(part.count for part in run_script(con, block) if isinstance(part, Result)), block


# What the Python on a page takes for granted. That of the architecture page has a test of its own.
GIVEN = {
    "README.md": """
import duckmine
duckmine.connect("shop.duckdb").execute("CREATE TABLE orders AS FROM duckmine_demo('orders')").close()""",
    "scale.md": """
import distributed, duckdb
rows = duckdb.sql("SELECT range AS price, range % 3 AS region, 2 * price AS units, 1 AS part FROM range(9)")
rows.write_parquet("sales", partition_by=["part"])
workers = distributed.LocalCluster(n_workers=1, processes=False, dashboard_address=None)
address = workers.scheduler_address""",
}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p.name != "architecture.md"], ids=lambda p: p.name
)
def test_the_python_on_a_page_runs(page, tmp_path):
    if page.name == "scale.md":
        pytest.importorskip("distributed")
    script = "\n".join([GIVEN.get(page.name, ""), *blocks(page, "python")])
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr


def anchors_of(page):
    """Gives the anchors that GitHub makes of the page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_their_headings(page):
    broken = []
    for link in set(re.findall(r"\]\((?!https?:)([^)]+)", page.read_text("utf-8"))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_reference_is_that_of_the_declarations():
    printed = CliRunner().invoke(main, ["reference"]).output
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == printed, "run `make reference`"


def test_the_readme_lists_every_page_and_command():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in main.list_commands(None) if f"duckmine {name}" not in readme] == []


MOVING_AVERAGE = """
import duckmine, numpy as np
from duckmine.engine import piles
from duckmine.kernels.space.lengths import fill_lengths
from duckmine.runtime.threads import parallel_blocks

con = duckmine.connect("sales.duckdb", config={"threads": 4})
con.execute('''SET enable_progress_bar = false;
    CREATE TABLE sales AS
    SELECT range AS id, hash(id, 1) % 40 AS shop, DATE '1965-01-01' + (hash(id, 2) % 5000)::INTEGER AS day,
           nullif(hash(id, 3) % 100, 0)::DOUBLE AS amount
    FROM range(300_000) ORDER BY hash(id)''')
expected = con.sql('''
    SELECT id, if(amount IS NULL, NULL, avg(amount) OVER w) AS average,
           if(amount IS NULL, NULL, min(day) FILTER (amount IS NOT NULL) OVER w) AS since
    FROM sales WINDOW w AS (PARTITION BY shop ORDER BY day RANGE INTERVAL 27 DAYS PRECEDING) ORDER BY hash(id)
''').to_arrow_table()
planned, plan_piles = [], piles._plan_piles
piles._plan_piles = lambda *given: planned.append(1) or plan_piles(*given)
for limit in ("2GB", "28MB"):
    con.execute(f"SET memory_limit = '{limit}'")
    found = con.sql("SELECT id, average, since FROM moving_average('sales', 'day', 'amount', 28, by := 'shop')")
    print(found.to_arrow_table().equals(expected), bool(planned))

con.execute('''RESET memory_limit;
    CREATE TABLE this_year AS FROM sales WHERE id < 900 AND amount IS NOT NULL;
    CREATE TABLE last_year AS SELECT COLUMNS('shop|amount')::VARCHAR FROM sales WHERE id BETWEEN 900 AND 5000''')
print(con.sql('''
    SELECT bool_and(percentile = (
        SELECT avg((amount::DOUBLE <= scored.amount)::INTEGER) FROM last_year WHERE shop = scored.shop::VARCHAR))
    FROM percentile('this_year', 'amount', reference := 'last_year', by := 'shop') scored''').fetchall()[0][0])

values, lengths = np.random.default_rng(0).normal(size=(99, 19)), np.empty(99)
parallel_blocks(fill_lengths, len(values), 16, values, lengths)
print(np.allclose(lengths, np.linalg.norm(values, axis=1)))
"""


def test_the_code_on_the_architecture_page_is_right_in_memory_and_beyond(tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    for folder in ("duckmine", "sql"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for path, source in re.findall(r"^```python\n# (\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        assert len(source.splitlines()) < 30
        (tmp_path / path).write_text(source, "utf-8")
    printed = subprocess.run(
        [sys.executable, "-c", MOVING_AVERAGE], cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE
    )
    assert printed.stdout.splitlines() == ["True False", "True True", "True", "True"], printed.stderr


def test_the_reference_gives_every_function_a_job_and_every_argument_a_meaning():
    functions = entries()
    assert sorted(name for names in wording()["jobs"].values() for name in names) == [each.name for each in functions]
    arguments = [(each.name, parameter.name) for each in functions for parameter in parameters_of(each)]
    assert [pair for pair in arguments if not meaning_of(*pair)] == []
    own = [
        (name, argument) for name, table in wording().items() for argument in table if name not in ("jobs", "arguments")
    ]
    assert set(own) <= set(arguments) and set(wording()["arguments"]) <= {argument for _, argument in arguments}


def test_the_first_page_names_every_function_that_reads_a_table():
    page = (ROOT / "docs" / "README.md").read_text("utf-8")
    assert [name for name, each in DECLARATIONS.items() if each.tables and f"`{name}`" not in page] == []
