"""Sizes and data for the jobs where the peer is one quick call, so moving the rows counts most."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.harness import blobs, job, load_matrix

FEATURES = "SELECT COLUMNS('^x') FROM points"
_SIZES = {"1M": 1_000_000, "200k": 200_000, "10k": 10_000}
_MOST_SECONDS_ON_10K = 0.03


def sized_job(name, sizes=("1M", "10k"), is_cheap=True):
    """Declare `build(con, rows)` at a large size, and at a small one, where a cheap call has a limit of time."""

    def decorate(build):
        for size in sizes:
            sized = partial(build, rows=_SIZES[size])
            job(name.format(size), target=1)(within_the_limit(sized) if is_cheap and size == "10k" else sized)
        return build

    return decorate


def within_the_limit(build):
    """On 10,000 rows a cheap call is held to a time, instead of to its floor."""
    return lambda con: replace(build(con), floor=None, most_seconds=_MOST_SECONDS_ON_10K)


def as_columns(matrix):
    return {f"x{i}": np.ascontiguousarray(column) for i, column in enumerate(matrix.T)}


def fetch_columns(con, columns):
    return con.sql(f"SELECT {columns} FROM points").fetchnumpy().values()


def load_points(con, rows):
    values = blobs(rows, 8, 4)
    y = values @ np.linspace(-1, 1, 8) + np.random.default_rng(1).normal(size=rows)
    return load_matrix(con, "points", values, y=y, hit=y > 0, label=np.digitize(y, [-1, 1]))


def load_guesses(con, rows):
    random = np.random.default_rng(0)
    guess, noise = random.normal(size=(2, rows))
    y = guess + noise
    labels = {"label": np.digitize(y, [-1, 1]), "guessed_label": np.digitize(guess, [-1, 1])}
    customer = random.integers(rows // 10, size=rows)
    load_matrix(con, "points", np.empty((rows, 0)), y=y, guess=guess, hit=y > 1, customer=customer, **labels)
