"""Generated data and small settings for every method of `train`."""

import numpy as np
import pandas as pd

SMALL = {
    "linear_regression": ("amount", "{l2: 0}"),
    "logistic_regression": ("kind", "{l2: 0}"),
    "naive_bayes": ("kind", "{smoothing: 1}"),
    "regression_tree": ("amount", "{max_depth: 4}"),
    "classification_tree": ("kind", "{max_depth: 4}"),
    "regression_forest": ("amount", "{trees: 3, max_depth: 3}"),
    "classification_forest": ("kind", "{trees: 3, max_depth: 3}"),
    "adaboost": ("kind", "{rounds: 4}"),
    "regression_boosting": ("amount", "{rounds: 4, leaves: 4, learning_rate: 0.5}"),
    "classification_boosting": ("kind", "{rounds: 3, leaves: 4, learning_rate: 0.5}"),
    "kmeans": (None, "{k: 3, standardize: true}"),
    "isolation_forest": (None, "{trees: 4}"),
}


def load(con, name, **columns):
    con.from_df(pd.DataFrame(columns)).create(name)


def load_mixed(con, name="rows", count=300, seed=0, gaps=0.1):
    """Features x, z, flag and color, with gaps in x and color; targets amount and kind; the group shop."""
    random = np.random.default_rng(seed)
    x, z, color = random.normal(size=count), random.integers(10, size=count), random.integers(3, size=count)
    amount = 2 * x + 0.3 * z + color + random.normal(size=count)
    kind = np.array(["O'Brien", "<b>", "$x$"])[np.digitize(amount + random.normal(size=count), [1.5, 3.5])]
    color = np.where(random.random(count) < gaps, None, np.array(["red", "it's", "größe"], object)[color])
    x[random.random(count) < gaps] = np.nan
    columns = {"x": x, "z": z, "flag": random.random(count) < 0.4, "color": color, "amount": amount, "kind": kind}
    load(con, name, id=np.arange(count), shop=random.integers(3, size=count), **columns)


def train(method, source="rows", extra=""):
    target, options = SMALL[method]
    features = "['x', 'z', 'flag', 'color']"
    target = "NULL" if target is None else f"'{target}'"
    return f"FROM train('{source}', {features}, {target}, '{method}', {options}{extra})"


def column(con, sql):
    return [row[0] for row in con.sql(sql).fetchall()]


def numbers(con, sql):
    """The result as floats, with NaN for NULL; one column gives a vector."""
    return np.array(con.sql(sql).fetchall(), float).squeeze()


def assert_same_predictions(first, second):
    """Rows of (prediction, probabilities)."""
    assert len(first) == len(second) > 0
    for (one, shares), (other, other_shares) in zip(first, second, strict=True):
        assert one == other or (isinstance(one, float) and abs(one - other) <= 1e-9 * max(1, abs(one)))
        assert list(shares or ()) == list(other_shares or ())
        assert all(abs(shares[label] - other_shares[label]) < 1e-9 for label in shares or ())
