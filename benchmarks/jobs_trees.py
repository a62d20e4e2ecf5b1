"""Trees, forests, AdaBoost and the isolation forest.

Training is timed to a stored model. A peer keeps its model in memory, and predicts a few held-out rows to compare.
Predicting includes reading and checking our stored model, where the peer's is in memory already.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import floors
from benchmarks.everyday import sized_job
from benchmarks.harness import Race, blobs, close_to_peer, fetch_matrix, job, load_matrix
from benchmarks.jobs_text import load_documents
from duckmine.publishing.export import export

HELD_OUT = 5_000


def load_labelled(con, rows, classify, width=20, held_out=HELD_OUT, lean=0):
    """The tables `training` and `held_out`. Ten of the features bear on a noisy `y`.

    Without a `lean`, two of them matter only together, and it is a matter of luck when a greedy method finds that.
    """
    random = np.random.default_rng(0)
    x = random.normal(size=(rows + held_out, width))
    y = x[:, 0] * (x[:, 1] + lean) + np.sin(2 * x[:, 2]) + x[:, 3:10] @ 0.7 ** np.arange(7)
    y += random.normal(size=len(x)) / 2
    y = (y > 0).astype(np.int32) if classify else y
    # scikit-learn rounds to float32 and merges values within 1e-7, so exact trees agree only if neither matters.
    x = (1000 * x).astype(np.float32).astype(float)
    load_matrix(con, "held_out", x[rows:], y=y[rows:])
    return load_matrix(con, "training", x[:rows], y=y[:rows])


def load_messages(con, rows, held_out):
    """The same two tables of short texts, where `y` mostly says whether one of a few words in a hundred occurs."""
    load_documents(con, "english", rows + held_out, length=15, vocabulary=10_000)
    marked = "len([word FOR word IN body.lower().split(' ') IF hash(word) % 40 = 0]) > 0"
    con.execute(f"""
        CREATE TABLE messages AS SELECT id - {rows} AS id, body, (({marked}) != (hash(id) % 50 = 0))::INTEGER AS y
        FROM documents;
        CREATE TABLE training AS FROM messages WHERE id < 0;
        CREATE TABLE held_out AS FROM messages WHERE id >= 0
    """)


def threads_of(con):
    return con.sql("SELECT current_setting('threads')").fetchall()[0][0]


def numbers_of(con, table):
    return fetch_matrix(con, f"SELECT * EXCLUDE (id, y) FROM {table}", np.float32)


def texts_of(con, table):
    return con.sql(f"SELECT body FROM {table}").fetchnumpy()["body"]


def fitted(con, model, read):
    return model.fit(read(con, "training"), con.sql("SELECT y FROM training").fetchnumpy()["y"])


def peer(con, model, read=numbers_of):
    return lambda: {"id": np.arange(HELD_OUT), "answer": fitted(con, model, read).predict(read(con, "held_out"))}


def holds(con, condition):
    """Whether an aggregate of `y`, our `prediction` and the peer's `answer` is true of the held-out rows."""
    return lambda _: con.sql(f"SELECT {condition} FROM predict('held_out', 'ours') JOIN theirs USING (id)").fetchall()[
        0
    ][0]


SAME_ANSWERS = "avg((abs(prediction - answer) < 1e-9)::INTEGER) > 0.995"
AS_ACCURATE = "avg((prediction = y)::INTEGER) > avg((answer = y)::INTEGER) - 0.01"
AS_CLOSE = "avg((prediction - y) ^ 2) < 1.03 * avg((answer - y) ^ 2)"
TEXT_FOREST = "FROM train('training', ['body'], 'y', 'classification_forest', preprocess := {text: 'body'})"


@job("exact tree 1M x 20, depth 10", target=10)
def exact_tree(con):
    from lightgbm import LGBMRegressor
    from sklearn.tree import DecisionTreeRegressor

    features = load_labelled(con, 1_000_000, classify=False)
    binned = LGBMRegressor(
        n_estimators=1, learning_rate=1, max_depth=10, num_leaves=1024, n_jobs=threads_of(con), verbose=-1
    )
    return Race(
        f"FROM train('training', {features}, 'y', 'regression_tree', {{max_depth: 10, min_split: 2, cp: 0}})",
        {"scikit-learn": peer(con, DecisionTreeRegressor(max_depth=10, random_state=0))},
        holds(con, SAME_ANSWERS),
        inexact={"LightGBM, binned": peer(con, binned)},
    )


@job("AdaBoost 50k x 20, 100 stumps", target=20)
def adaboost(con):
    from sklearn.ensemble import AdaBoostClassifier

    features = load_labelled(con, 50_000, classify=True)
    return Race(
        f"FROM train('training', {features}, 'y', 'adaboost', {{rounds: 100}})",
        {"scikit-learn": peer(con, AdaBoostClassifier(n_estimators=100, random_state=0))},
        holds(con, SAME_ANSWERS),
    )


@job("full-grown classification tree 200k x 20", target=2)
def full_tree(con):
    from sklearn.tree import DecisionTreeClassifier

    features = load_labelled(con, 200_000, classify=True)
    return Race(
        f"FROM train('training', {features}, 'y', 'classification_tree', {{min_split: 2, cp: 0}})",
        {"scikit-learn": peer(con, DecisionTreeClassifier(max_depth=30, random_state=0))},
        holds(con, AS_ACCURATE),
    )


def forest_race(con, rows, width, classify):
    from sklearnex.ensemble import RandomForestClassifier, RandomForestRegressor

    features = load_labelled(con, rows, classify, width)
    model = (RandomForestClassifier if classify else RandomForestRegressor)(n_jobs=threads_of(con), random_state=0)
    return Race(
        f"FROM train('training', {features}, 'y', '{'classification' if classify else 'regression'}_forest')",
        {"scikit-learn-intelex": peer(con, model)},
        holds(con, AS_ACCURATE if classify else AS_CLOSE),
    )


@job("forest 100k x 20, 100 trees", target=2)
def forest(con):
    return forest_race(con, 100_000, 20, classify=True)


@job("wide forest 10k x 500, 100 trees", target=2)
def wide_forest(con):
    return forest_race(con, 10_000, 500, classify=True)


@job("regression forest 20k x 20, 100 trees", target=2)
def regression_forest(con):
    return forest_race(con, 20_000, 20, classify=False)


def forest_on_words(con):
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.pipeline import make_pipeline

    model = RandomForestClassifier(n_jobs=threads_of(con), random_state=0)
    return make_pipeline(CountVectorizer(token_pattern=r"\w+", dtype=np.float32), model)


@job("text forest, 5k messages of 15 words", target=2)
def text_forest(con):
    load_messages(con, 5_000, HELD_OUT)
    return Race(TEXT_FOREST, {"scikit-learn": peer(con, forest_on_words(con), texts_of)}, holds(con, AS_ACCURATE))


def prediction_race(con, training, model, condition, read=numbers_of):
    con.execute(f"CREATE TABLE model AS {training}")
    fitted(con, model, read)

    def predict():
        answers = model.predict(read(con, "held_out"))
        return {"id": np.arange(len(answers)), "answer": answers}

    compared = f"SELECT {condition} FROM ours JOIN theirs USING (id) JOIN held_out USING (id)"
    return Race(
        "SELECT id, prediction FROM predict('held_out', 'model')",
        {"scikit-learn": predict},
        lambda _: con.sql(compared).fetchall()[0][0],
    )


@sized_job("predict, tree of depth 10, {} x 20")
def tree_prediction(con, rows):
    from sklearn.tree import DecisionTreeRegressor

    features = load_labelled(con, 50_000, classify=False, held_out=rows)
    options = "{max_depth: 10, min_split: 2, min_leaf: 20, cp: 0}"
    training = f"FROM train('training', {features}, 'y', 'regression_tree', {options})"
    race = prediction_race(con, training, DecisionTreeRegressor(max_depth=10, min_samples_leaf=20), SAME_ANSWERS)
    return replace(race, floor=floors.streaming("held_out", features, kept=["id"]))


@job("predict, AdaBoost of 50 stumps, 1M x 20", target=2)
def adaboost_prediction(con):
    from sklearn.ensemble import AdaBoostClassifier

    features = load_labelled(con, 5_000, classify=True, held_out=1_000_000)
    training = f"FROM train('training', {features}, 'y', 'adaboost')"
    return prediction_race(con, training, AdaBoostClassifier(random_state=0), SAME_ANSWERS)


@job("predict, forest of 100 trees, 200k x 20", target=2)
def forest_prediction(con):
    from sklearn.ensemble import RandomForestClassifier

    features = load_labelled(con, 20_000, classify=True, held_out=200_000)
    training = f"FROM train('training', {features}, 'y', 'classification_forest')"
    return prediction_race(con, training, RandomForestClassifier(n_jobs=threads_of(con), random_state=0), AS_ACCURATE)


@job("predict, text forest, 20k messages", target=2)
def text_forest_prediction(con):
    load_messages(con, 5_000, 20_000)
    return prediction_race(con, TEXT_FOREST, forest_on_words(con), AS_ACCURATE, texts_of)


def live_view_race(con, rows, arguments):
    """The view comes from an export, as its stored form decides how long DuckDB plans."""
    features = load_labelled(con, rows, classify=True, held_out=rows)
    scoring = "SELECT id, prediction FROM predict('held_out', 'model')"
    con.execute(f"CREATE TABLE model AS FROM train('training', {features}, 'y', {arguments})")
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source.duckdb"), Path(folder, "export.duckdb")
        con.execute(f"ATTACH '{source}'; COPY FROM DATABASE memory TO source; USE source")
        con.execute(f"CREATE VIEW live AS {scoring}; USE memory; DETACH source")
        assert dict(export(source, target, ["held_out", "live"]))["live"].startswith("live view")
        con.execute(f"ATTACH '{target}' AS exported; DROP TABLE held_out")
        con.execute("COPY FROM DATABASE exported TO memory; DETACH exported")
    return Race("FROM live", {"predict": lambda: con.sql(scoring).to_arrow_table()}, close_to_peer(con))


@job("live view, AdaBoost of 50 stumps, 8,000 x 20", target=0.33)
def adaboost_view(con):
    return live_view_race(con, 8_000, "'adaboost', {rounds: 50}")


@job("live view, boosting of 50 trees, 8,000 x 20", target=0.33)
def boosting_view(con):
    return live_view_race(con, 8_000, "'classification_boosting', {rounds: 50}")


@job("isolation forest 500k x 8", target=2)
def isolation_forest(con):
    from coniferest.isoforest import IsolationForest
    from sklearn.metrics import roc_auc_score

    values = blobs(500_000, 8, 5)
    strange = np.arange(len(values)) % 100 == 0
    values[strange] *= 2
    features = load_matrix(con, "points", values)

    def coniferest():
        x = fetch_matrix(con, "SELECT * EXCLUDE (id) FROM points", np.float32)
        model = IsolationForest(n_trees=100, n_jobs=threads_of(con), random_seed=0).fit(x)
        return {"id": np.arange(len(x)), "iforest_score": -model.score_samples(x)}

    def area(table):
        return roc_auc_score(strange, con.sql(f"FROM {table} ORDER BY id").fetchnumpy()["iforest_score"])

    return Race(
        f"SELECT id, iforest_score FROM iforest_score('points', {features})",
        {"coniferest": coniferest},
        lambda _: area("ours") > area("theirs") - 0.02,
    )
