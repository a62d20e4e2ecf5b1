import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from shell_support import PATIENCE

pytestmark = pytest.mark.slow

pytest.importorskip("dbt.adapters.duckdb")

PAGE = (Path(__file__).parents[2] / "docs" / "python.md").read_text("utf-8")
[MANUAL] = re.findall(r"^```jinja\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)

PROJECT = {
    "dbt_project.yml": "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false}",
    "profiles.yml": """
shop:
  outputs:
    default:
      type: duckdb
      path: shop.duckdb
      threads: 4
      plugins:
        - module: duckmine.hosts.dbt
""",
    "models/points.sql": "SELECT unnest([0, 1, 2, 100, 101]) AS x",
    "models/inline_points.sql": "{{ config(materialized='ephemeral') }} FROM {{ ref('points') }}",
    "models/segments.sql": "{{ config(materialized='table') }} FROM kmeans('{{ ref('points') }}', ['x'], k := 2)",
    "models/customers.sql": "FROM duckmine_demo('customers')",
    "models/manual.sql": MANUAL,
    "models/sources.yml": "sources: [{name: raw, schema: main, tables: [{name: people}]}]",
    "models/from_source.sql": MANUAL.replace("ref('customers')", "source('raw', 'people')"),
    "models/live.sql": "FROM kmeans('{{ ref('inline_points') }}', ['x'], k := 2)",
    "models/from_live.sql": "{{ config(materialized='table') }} FROM {{ ref('live') }}",
}


def run_dbt(folder, *options):
    (folder / "models").mkdir()
    for name, text in PROJECT.items():
        (folder / name).write_text(text)
    duckdb.connect(folder / "shop.duckdb").execute(
        "CREATE TABLE people AS SELECT range age, 1 income FROM range(9)"
    ).close()
    dbt = [sys.executable, "-m", "dbt.cli.main", "run", "--no-version-check", *options]
    done = subprocess.run(dbt, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return duckdb.connect(folder / "shop.duckdb")


def test_dbt_run_builds_tables_and_views_that_call_kmeans(tmp_path):
    with run_dbt(tmp_path) as con:
        for table in ("segments", "from_live"):
            assert con.execute(f"SELECT list(cluster ORDER BY x) FROM {table}").fetchone() == ([1, 1, 1, 2, 2],)
        for table in ("manual", "from_source"):
            assert con.execute(f"SELECT count(DISTINCT cluster) FROM {table}").fetchone() == (4,)


def test_the_manuals_model_builds_with_no_rows(tmp_path):
    with run_dbt(tmp_path, "--empty", "--select", "+manual", "from_source") as con:
        assert con.execute("SELECT cluster FROM manual UNION ALL SELECT cluster FROM from_source").fetchall() == []
