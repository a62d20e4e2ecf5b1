"""Each limit in docs/limits.md gives its refusal in a process that has little memory and CPU time to spend."""

import json
import subprocess
import sys

import pytest
from shell_support import PATIENCE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

TABLES = """
SET enable_progress_bar = false;
CREATE TABLE t AS
SELECT range AS id, (hash(range) % 1000003)::DOUBLE AS x, (hash(-range) % 999983)::DOUBLE AS y, x % 2 = 0 AS hit,
       'level ' || range % 5000 AS level, 'class ' || range % 1001 AS class, 'name ' || range AS name,
       MAP {name: 1} AS terms
FROM range(100_000);
CREATE VIEW few AS FROM t LIMIT 6000;
CREATE VIEW gappy AS SELECT if(id = 1, NULL, x) AS x, level FROM few;
CREATE VIEW baskets AS SELECT range(40) AS items FROM range(2);
CREATE VIEW wide AS SELECT list_transform(range(5000), lambda i: i * x) AS xs FROM t LIMIT 3;
CREATE VIEW long AS SELECT repeat('word ', 10_000_000) AS body;
CREATE VIEW large AS SELECT range AS x, range % 7 AS y FROM range(10_000_000);
"""
REFUSALS = {
    "lof_score('large', ['x', 'y'])": "memory_limit",
    "itemsets('baskets', 'items')": "max_size",
    "assoc_rules('baskets', 'items')": "max_size",
    "distances('t', 'x', 'id')": "use neighbors",
    "neighbors('t', 'x', 'id', k := 1e9)": "lower k",
    "correlations('wide', 'xs')": "fewer features",
    "hclust('t', ['x', 'y'], 2, linkage := 'average')": "memory_limit",
    "orh_score('t', ['x', 'y'])": "memory_limit",
    "kmedoids('t', ['x', 'y'], 2)": "memory_limit",
    "lof_score('t', ['x', 'y'], k := 50_000)": "lower k",
    "kmeans('t', 'terms', 5000)": "lower k",
    "iforest_score('t', 'terms')": "min_docs",
    "train('t', 'level', 'x', 'linear_regression')": "l2",
    "impute('gappy', ['x', 'level'], 'regression', categorical := 'level')": "knn",
    "train('t', 'x', 'name', 'naive_bayes')": "too many for classes",
    "train('few', 'x', 'class', 'classification_tree')": "1,000",
    "train('few', 'x', 'y', 'regression_forest', {trees: 1e6})": "lower trees",
    "train('few', 'x', 'hit', 'adaboost', {rounds: 1e9})": "lower rounds",
    "(WITH m AS (FROM train('few', 'x', 'y', 'regression_forest', {trees: 40})) FROM model_sql('m'))": "predict",
    "terms('long', 'body')": "shorter texts",
    "terms('t', 'name', ngrams := 21)": "from 1 to 20",
    "kmeans('t', 'x', 2, restarts := 10_001)": "from 1 to 10,000",
    "choose_k('t', 'x', max_k := 101)": "to 100",
    "pca('t', 'x', components := 1001)": "from 1 to 1,000",
    "cross_validate('t', 'x', 'y', 'linear_regression', repeats := 1001)": "from 1 to 1,000",
    "iforest_score('t', 'x', trees := 1_000_001)": "from 1 to 1,000,000",
    "plot_histogram('t', 'x', by := 'name')": "36 panels",
    "plot_line('t', 'x', 'y', color := 'name')": "24 values",
    "plot_box('t', 'x', category := 'name')": "100 values",
    "plot_histogram('t', 'x', bins := 1001)": "from 1 to 1,000",
}

# The cap on CPU time is renewed for each call. It leaves room for compiling, and kills a call that does the work.
# Peak memory comes from /proc, since a child's `ru_maxrss` starts at the peak of its parent.
SCRIPT = r"""
import json, re, resource, sys, time
import duckdb, duckmine

resource.setrlimit(resource.RLIMIT_DATA, (6 * 2**30, 6 * 2**30))  # allocators reserve far more than they touch
tables, calls = json.load(sys.stdin)
con = duckmine.connect(config={'threads': 2, 'memory_limit': '400MB', 'temp_directory': sys.argv[1]}).execute(tables)
for call in calls:
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 60, resource.RLIM_INFINITY))
    try:
        con.execute(f'SELECT count(*) FROM {call}').fetchall()
        print('answered', flush=True)
    except duckdb.Error as error:
        print(str(error).splitlines()[0], flush=True)
    peak = int(re.search(r'VmHWM:\s*(\d+) kB', open('/proc/self/status').read())[1])
    assert peak < 1.5 * 2**20, (call, peak)
"""


def test_each_limit_gives_its_refusal_under_a_cap_on_memory_and_time(tmp_path, subtests):
    command, work = [sys.executable, "-c", SCRIPT, tmp_path], json.dumps([TABLES, list(REFUSALS)])
    finished = subprocess.run(command, input=work, capture_output=True, text=True, timeout=PATIENCE)
    for (call, remedy), message in zip(REFUSALS.items(), finished.stdout.splitlines(), strict=False):
        with subtests.test(call):
            assert remedy in message and "internal error" not in message
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stdout[-300:]
