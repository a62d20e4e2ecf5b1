from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_the_hold_out_study_finds_as_much_fraud_as_rs(con, shared):
    shared("data/sales.parquet", "expected/sales_holdout_split.parquet", "expected/sales_holdout_rerun.csv")
    table = con.execute(Path(__file__).with_name("sales_holdout.sql").read_text()).fetchall()
    print(*table, sep="\n")
    ours = {method: recall for method, _, recall, _ in table}
    theirs = dict(con.sql("SELECT method, avg(recall) FROM sales_holdout_rerun GROUP BY method").fetchall())
    assert ours["lof"] >= 0.696
    assert ours["orh"] >= theirs["orh"] - 0.005
    assert ours["boxplot_rule"] == pytest.approx(theirs["boxplot_rule"], abs=0.005)
    assert len(ours) == 7
    assert min(ours.values()) > 0.2  # chance is 0.1
