import subprocess
import sys

import duckdb
import pytest
from shell_support import PATIENCE

pytest.importorskip("dbt.adapters.duckdb")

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
    "models/live.sql": "FROM kmeans('{{ ref('inline_points') }}', ['x'], k := 2)",
    "models/from_live.sql": "{{ config(materialized='table') }} FROM {{ ref('live') }}",
}


def test_dbt_run_builds_tables_and_views_that_call_kmeans(tmp_path):
    (tmp_path / "models").mkdir()
    for name, text in PROJECT.items():
        (tmp_path / name).write_text(text)
    dbt = [sys.executable, "-m", "dbt.cli.main", "run", "--no-version-check"]
    done = subprocess.run(dbt, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    with duckdb.connect(tmp_path / "shop.duckdb") as con:
        for table in ("segments", "from_live"):
            assert con.execute(f"SELECT list(cluster ORDER BY x) FROM {table}").fetchone() == ([1, 1, 1, 2, 2],)
