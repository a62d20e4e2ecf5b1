"""Gradient boosting: 100 rounds of 31 leaves, at a learning rate of 0.1."""

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.harness import Race, fetch_matrix, job, load_matrix
from benchmarks.jobs_trees import fitted, load_labelled, numbers_of, threads_of

HELD_OUT = 100_000
OPTIONS = "{rounds: 100, leaves: 31, learning_rate: 0.1}"
TRAIN = "FROM train('training', '*', 'y', 'classification_boosting', {}, exclude := 'id'{})"


def peers(con, **for_xgboost):
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    leafwise = {"max_leaves": 31, "max_depth": 0, "grow_policy": "lossguide", "learning_rate": 0.1}
    return {
        "LightGBM": LGBMClassifier(n_jobs=threads_of(con), verbose=-1),
        "LightGBM, quantised": LGBMClassifier(n_jobs=threads_of(con), verbose=-1, use_quantized_grad=True),
        "XGBoost": XGBClassifier(n_jobs=threads_of(con), **leafwise, **for_xgboost),
    }


def training_race(con, models, read=numbers_of, arguments=""):
    """Only the fits are timed. Their losses are compared afterwards."""

    def fit(model):
        return lambda: {"classes": fitted(con, model, read).classes_}

    def agree(name):
        actual = con.sql("SELECT y FROM held_out").fetchnumpy()["y"]
        theirs = -np.log(models[name].predict_proba(read(con, "held_out"))[np.arange(len(actual)), actual]).mean()
        [(ours,)] = con.sql("SELECT -avg(ln(probabilities[y::VARCHAR])) FROM predict('held_out', 'ours')").fetchall()
        return ours < 1.005 * theirs

    return Race(TRAIN.format(OPTIONS, arguments), {name: fit(model) for name, model in models.items()}, agree)


@job("boosting 1M x 20", target=2)
def long_table(con):
    load_labelled(con, 1_000_000, True, held_out=HELD_OUT, lean=1)
    return training_race(con, peers(con))


@job("boosting 100k x 200", target=2)
def wide_table(con):
    load_labelled(con, 100_000, True, 200, HELD_OUT, lean=1)
    return training_race(con, peers(con))


@job("boosting 100k x 20, 10 classes", target=2)
def many_classes(con):
    load_labelled(con, 100_000, False, held_out=HELD_OUT, lean=1)
    for table in ("training", "held_out"):
        con.execute(f"ALTER TABLE {table} ALTER y TYPE INTEGER USING least(greatest(floor(y / 0.6) + 5, 0), 9)")
    return training_race(con, peers(con))


@job("boosting 500k x 10 numbers and 10 categories of 4 to 2,000 levels", target=2)
def categories(con):
    random, rows, levels = np.random.default_rng(0), 500_000, [4, 4, 8, 8, 12, 24, 30, 50, 200, 2000]
    numbers, codes = random.normal(size=(rows + HELD_OUT, 10)), random.integers(levels, size=(rows + HELD_OUT, 10))
    effects = np.array([random.normal(size=count)[own] for count, own in zip(levels, codes.T, strict=True)])
    score = effects.sum(axis=0) / 3 + numbers[:, 0] * effects[0] + np.sin(2 * numbers[:, 1])
    others = {f"c{index}": own for index, own in enumerate(codes.T.copy())}
    others["y"] = (score > random.logistic(size=len(score))).astype(np.int32)
    for table, part in (("training", slice(rows)), ("held_out", slice(rows, None))):
        load_matrix(con, table, numbers[part], **{name: values[part] for name, values in others.items()})
    models = peers(con, enable_categorical=True, feature_types=["q"] * 10 + ["c"] * 10)
    for name in ("LightGBM", "LightGBM, quantised"):
        models[name].fit = _with_categories(models[name].fit, list(range(10, 20)))
    return training_race(con, models, arguments=f", categorical := {list(others)[:-1]}")


def _with_categories(fit, columns):
    return lambda rows, targets: fit(rows, targets, categorical_feature=columns)


@job("predict, boosting of 100 trees, 1M x 20", target=2)
def predicting(con):
    load_labelled(con, 100_000, True, held_out=1_000_000, lean=1)
    con.execute(f"CREATE TABLE model AS {TRAIN.format(OPTIONS, '')}")
    models = {name: fitted(con, model, numbers_of) for name, model in peers(con).items() if "quantised" not in name}

    def predict(model):
        return lambda: {"id": np.arange(1_000_000), "risk": model.predict_proba(numbers_of(con, "held_out"))[:, 1]}

    def agree(_):
        return (
            np.abs(fetch_matrix(con, "SELECT ours.risk - theirs.risk FROM ours JOIN theirs USING (id)")).mean() < 0.03
        )

    sql = "SELECT id, probabilities['1'] AS risk FROM predict('held_out', 'model')"
    return Race(sql, {name: predict(model) for name, model in models.items()}, agree)


@job("explain_predictions, boosting of 100 trees, 100k x 20", target=2)
def explaining(con):
    """Each explains its own model, so their mean sizes of each feature's contributions are compared."""
    load_labelled(con, 100_000, True, held_out=100_000, lean=1)
    con.execute(f"CREATE TABLE model AS {TRAIN.format(OPTIONS, '')}")
    model, names = fitted(con, peers(con)["LightGBM"], numbers_of), pa.array([f"x{index}" for index in range(20)])

    def as_rows(contributions):
        ids, features = np.divmod(np.arange(contributions.size), 20)
        return {"id": ids, "feature": names.take(features), "contribution": contributions.ravel()}

    def by_lightgbm():
        return as_rows(model.predict(numbers_of(con, "held_out"), pred_contrib=True)[:, :-1])

    def by_woodelf():
        from woodelf import WoodelfExplainer

        rows = pd.DataFrame(numbers_of(con, "held_out"), columns=model.feature_name_)
        return as_rows(WoodelfExplainer(model).shap_values(rows, verbose=False))

    def agree(_):
        sizes = "SELECT avg(abs(contribution)) FROM {} GROUP BY feature ORDER BY feature"
        return np.allclose(*(fetch_matrix(con, sizes.format(table)) for table in ("ours", "theirs")), 0.05, 0.01)

    sql = "SELECT id, feature, contribution FROM explain_predictions('held_out', 'model', 'id')"
    return Race(sql, {"woodelf-explainer": by_woodelf, "LightGBM": by_lightgbm}, agree)


@job("tune boosting, 12 candidates x 5 folds, 20k x 20", target=3)
def tuning(con):
    from sklearn.model_selection import GridSearchCV

    load_labelled(con, 20_000, True, held_out=HELD_OUT, lean=1)
    leaves, rates, sizes = [7, 15, 31], [0.05, 0.1], [5, 50]
    model = peers(con)["LightGBM"]
    grid = {"num_leaves": leaves, "learning_rate": rates, "min_child_samples": sizes}
    race = training_race(con, {"GridSearchCV over LightGBM": GridSearchCV(model, grid, scoring="neg_log_loss")})
    grid = f"{{leaves: {leaves}, learning_rate: {rates}, min_leaf: {sizes}}}"
    race.sql = TRAIN.format(grid, ", options := {rounds: 100}").replace("train(", "tune(")
    return race
