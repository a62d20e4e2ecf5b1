"""Work is shared among threads within the memory limit, and their number changes no answer."""

import threading
import time

import numpy as np
import pytest

from duckmine.runtime import claims, side_by_side
from duckmine.runtime.errors import Cancelled, UserError
from duckmine.runtime.job import Job, current_job, require_memory, running
from duckmine.runtime.side_by_side import _Pace, parallel_groups
from duckmine.runtime.threads import map_at_once, parallel_map, threads_that_fit

PATIENCE = 60


@pytest.fixture
def eager(monkeypatch):
    """Groups go side by side at once, however little their threads work."""
    monkeypatch.setattr(side_by_side, "_TRIAL_SECONDS", 0)
    monkeypatch.setattr(side_by_side, "_BUSY_SHARE", 0)


class Peak:
    """Notes the most that was held at one time."""

    def __init__(self):
        self.most = 0
        self._held = []

    def hold(self, amount):
        self._held.append(amount)
        self.most = max(self.most, sum(self._held))
        time.sleep(0.01)
        self._held.remove(amount)


def test_as_many_items_run_at_once_as_fit():
    meeting, peak = threading.Barrier(3, timeout=PATIENCE), Peak()

    def work(item):
        meeting.wait()
        peak.hold(1)
        return -item

    with running(Job(threads=64, memory_limit=100)):
        assert [threads_that_fit(size) for size in (1, 30, 1000)] == [64, 3, 1]
        assert map_at_once(threads_that_fit(30), work, range(12)) == list(range(0, -12, -1))
    assert peak.most <= 3


def test_every_item_gets_a_thread_and_inner_calls_share_the_rest():
    meeting = threading.Barrier(12, timeout=PATIENCE)

    def outer(_):
        parallel_map(lambda _: meeting.wait(), range(4))
        return current_job().threads, threads_that_fit(100)

    with running(Job(threads=12, memory_limit=600)):
        assert parallel_map(outer, range(3)) == [(4, 2)] * 3


@pytest.mark.parametrize("threads", [1, 4])
def test_helpers_treat_an_overflow_as_their_caller_does(threads):
    with running(Job(threads=threads)):
        with pytest.raises(FloatingPointError):
            parallel_map(np.exp, [1.0, 1e3] * 4)
        with np.errstate(over="ignore"):
            assert parallel_map(np.exp, [1e3] * 8) == [np.inf] * 8


def test_groups_go_side_by_side_and_answer_in_order(eager):
    meeting = threading.Barrier(4, timeout=PATIENCE)

    def work(group):
        if group != 8:  # the largest goes first, and alone
            meeting.wait()
        return group**2

    with running(Job(threads=4)):
        assert parallel_groups(work, range(9), range(9)) == [group**2 for group in range(9)]


def test_a_large_group_among_small_ones_has_all_threads(eager):
    with running(Job(threads=16)):
        assert parallel_groups(lambda _: current_job().threads, range(50), [10] * 30 + [10**6] + [10] * 19)[30] == 16


def widths_over_time(threads, most_busy):
    """The width after each of 2,000 groups of 10 ms, where at most so many threads can work at one time."""
    pace, now, widths = _Pace(threads), time.perf_counter(), []
    for _ in range(2000):
        pace.note(now, now + 0.01, 0.01 * min(most_busy / pace.width, 1))
        now += 0.01
        widths.append(pace.width)
    return widths


@pytest.mark.parametrize(("most_busy", "width"), [(1, 1), (1.3, 1), (2, 2), (6, 6), (100, 64)])
def test_the_width_settles_at_the_threads_that_can_work(most_busy, width):
    assert widths_over_time(64, most_busy).count(width) > 1800


@pytest.mark.parametrize("threads", [1, 8])
def test_the_error_is_that_of_the_first_group(eager, threads):
    def work(group):
        if group % 7 == 3:
            raise UserError(f"group {group}")

    with running(Job(threads=threads)), pytest.raises(UserError, match=r"group 3$"):
        parallel_groups(work, range(100), range(100))


def test_a_cancelled_job_begins_no_more_groups(eager):
    begun = []
    with running(Job(threads=8, is_abandoned=lambda: len(begun) >= 20)), pytest.raises(Cancelled):
        parallel_groups(begun.append, range(10_000), np.ones(10_000))
    assert len(begun) < 20 + 8


def test_what_groups_ask_for_fits_in_memory_together(eager):
    peak = Peak()

    def work(size):
        require_memory(size, "a group", "do less")
        peak.hold(size)

    with running(Job(threads=8, memory_limit=100)):
        parallel_groups(work, [1] * 4 + [30, 45, 100, 20] * 6, np.ones(28))
    assert peak.most == 100


def test_a_group_that_waits_for_memory_with_a_lock_does_not_stop_the_others(eager, monkeypatch):
    monkeypatch.setattr(claims, "_STALLED_SECONDS", 0)
    meeting, lock = threading.Barrier(2, timeout=PATIENCE), threading.Lock()

    def work(group):
        if group:
            require_memory(40, "a group", "do less")
            meeting.wait()
            with lock:
                require_memory(80, "a group", "do less")
        return group

    with running(Job(threads=2, memory_limit=100)):
        assert parallel_groups(work, range(3), [1, 1, 1]) == [0, 1, 2]


TABLES = """
    CREATE TABLE t AS
    SELECT range AS id, (range % 6)::INTEGER AS part, hash(range, 1) % 1000 / 100 AS x, hash(range, 2) % 997 / 100 AS z,
           'kind ' || hash(range, 3) % 5 AS kind, x + z * (kind = 'kind 1')::INTEGER + hash(range, 4) % 100 / 20 AS y,
           y > 9 AS flag, 'item ' || hash(range, 5) % 30 AS item, hash(range, 6) % 40 AS buyer,
           md5((range // 12)::VARCHAR)[:8] AS name, concat_ws(' ', kind, item, 'sold well', name[:2]) AS body
    FROM range(1200);
    CREATE TABLE model AS FROM train('t', ['x', 'z', 'kind'], 'y', 'regression_tree', by := 'part');
"""
FEATURES = "['x', 'z', 'kind']"
BY_GROUP = [
    f"train('t', {FEATURES}, 'y', 'regression_forest', {{trees: 5}}",
    f"cross_validate('t', {FEATURES}, 'y', 'regression_tree', folds := 3",
    f"tune('t', {FEATURES}, 'flag', 'naive_bayes', folds := 2",
    "importance('model', reference := 't'",
    "tree_nodes('model'",
    f"drift('t', 't', {FEATURES}",
    f"iforest_score('t', {FEATURES}, trees := 10",
    f"subgroups('t', {FEATURES}, 'flag'",
    "recommend_for('t', 'item', 'buyer'",
    "topics('t', 'body', 2",
    "key_phrases('t', 'body'",
    "link_records('t', ['name', 'kind'], 'id'",
]


def answer_on(con, threads, query):
    con.execute(f"SET threads = {threads}")
    return con.execute(f"SELECT count(*), sum(hash(answer)) FROM ({query}) answer").fetchone()


@pytest.mark.parametrize("call", BY_GROUP, ids=lambda call: call.partition("(")[0])
def test_groups_side_by_side_answer_as_they_do_in_turn(con, eager, call):
    con.execute(TABLES)
    query = f"FROM {call}, by := 'part')"
    in_turn = answer_on(con, 1, query)
    assert in_turn[0] > 0 and answer_on(con, 8, query) == in_turn


LARGE_TABLES = """
    CREATE VIEW t AS
    SELECT range AS id, hash(range, 1) % 1000 / 100 AS x, hash(range, 2) % 997 / 100 AS z,
           x + hash(range, 3) % 100 / 20 AS y, range // 100 AS series, range % 100 AS step,
           md5((range // 2)::VARCHAR) || range % 2 AS body
    FROM range(2_000_000);
    CREATE TABLE few AS FROM t LIMIT 140_000;
    CREATE VIEW wide AS SELECT y, list_transform(range(20), lambda j: hash(id, j) % 10 + x) AS list FROM few
    LIMIT 40_000;
"""
IN_LITTLE_MEMORY = [
    "SELECT numbers FROM train('t', ['x', 'z'], 'y', 'linear_regression')",
    "SELECT numbers FROM train('wide', ['list'], 'y', 'regression_forest', {trees: 64, max_depth: 2})",
    "SELECT numbers FROM train('wide', ['list'], 'y', 'regression_tree', {max_depth: 2, folds: 20})",
    "FROM forecast('few', 'y', 'step', 2, by := 'series')",
    "SELECT metric, value::FLOAT FROM cross_validate('few', ['x', 'z'], 'y', 'linear_regression', together := [])",
    "WITH texts AS (SELECT id, body FROM few WHERE id < 50_000) FROM near_duplicates('texts', 'body', 0.8)",
]


@pytest.mark.slow
@pytest.mark.parametrize("query", IN_LITTLE_MEMORY, ids=["passes", "forest", "tree", "forecast", "folds", "texts"])
def test_64_threads_give_the_answer_of_one_under_a_tight_limit(new_con, tmp_path, query):
    new_con.execute(f"SET temp_directory = '{tmp_path}'; SET memory_limit = '100MB'; {LARGE_TABLES}")
    alone = answer_on(new_con, 1, query)
    assert alone[0] > 0 and answer_on(new_con, 64, query) == alone
