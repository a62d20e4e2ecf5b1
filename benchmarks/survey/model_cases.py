"""The survey's cases for `train`, and for all that read or judge a model."""

from dataclasses import replace

from benchmarks.survey.axes import MAIN_AXES, Case, call

_IN_COHORTS = {"linear_regression": "'y'", "logistic_regression": "'flag'", "naive_bayes": "'flag'"}


def _model(method, target, options="NULL", features="$features", steps="NULL"):
    return call("train", f"{features}, {target}, '{method}', {options}, {steps}")


def _regression(method, target, options="NULL"):
    """Normal equations hold a cell for each pair of coefficients, and solving them takes the cube."""
    return _model(method, target, options).needing(columns=3, levels=3).only(*MAIN_AXES)


def _on_text(method):
    return _model(method, "'label'", features="'body'", steps="{text: 'body'}").at(groups=50).without("passing")


def _ensemble(method, target, members):
    return _model(method, target, f"{{{members}: $argument}}").at(argument=10, groups=50).only(*MAIN_AXES, "argument")


MODELS = {
    "linear_regression": _regression("linear_regression", "'y'").at(4_000, levels=100, groups=200),
    "linear_regression with l2": _regression("linear_regression", "'y'", "{l2: 1}").needing(levels=1).without("groups"),
    "linear_regression stepwise": _regression("linear_regression", "'y'", "{stepwise: true}")
    .at(4_000, columns=20, groups=100)
    .without("levels"),
    "logistic_regression": _regression("logistic_regression", "'flag'").at(4_000, columns=20, levels=50, groups=50),
    "logistic_regression with l2": _regression("logistic_regression", "'flag'", "{l2: 1}")
    .needing(levels=1)
    .without("groups"),
    "naive_bayes": _model("naive_bayes", "'label'").at(groups=200),
    **{
        f"{method} of numbers": _model(method, target, features="['skewed', 'normal']").only("groups")
        for method, target in _IN_COHORTS.items()
    },
    "naive_bayes on text": _on_text("naive_bayes").at(rows=10_000),
    "kmeans": _model("kmeans", "NULL", "{k: $argument}", "$numbers").at(argument=3).only(*MAIN_AXES, "argument"),
    "isolation_forest": _ensemble("isolation_forest", "NULL", "trees").at(rows=5_000, argument=100, levels=2_000),
    "regression_tree": _model("regression_tree", "'y'").at(rows=10_000, groups=100).without("passing"),
    "classification_tree": _model("classification_tree", "'label'").at(rows=10_000, groups=100).only(*MAIN_AXES),
    "classification_tree on text": _on_text("classification_tree").at(rows=2_000, levels=1_000),
    "regression_forest": _ensemble("regression_forest", "'y'", "trees").at(200, rows=4_000),
    "classification_forest": _ensemble("classification_forest", "'label'", "trees").at(rows=4_000, levels=2_000),
    "adaboost": _ensemble("adaboost", "'label'", "rounds").at(rows=10_000),
    "regression_boosting": _ensemble("regression_boosting", "'y'", "rounds"),
    "classification_boosting": call("train", "$features, 'flag'")
    .at(100, rows=2_000, groups=5, levels=1_000)
    .only(*MAIN_AXES),
}


def of_model(sql, model):
    """A query that reads that model as `given`, and is linear on every axis."""
    return replace(MODELS[model], sql=sql, given=MODELS[model].sql, needs={}).without("ties")


def _detail(function, model):
    return of_model(f"FROM {function}('given'$by)", model).only("columns", "groups", "levels")


def _predict(model):
    return of_model("FROM predict('rows', 'given'$by)", model)


def _explain(model):
    sql = "FROM explain_predictions('rows', 'given', 'id', top := 3$by)"
    return of_model(sql, model).at(rows=2_000, groups=min(MODELS[model].usual("groups"), 500))


# Training on 2,000 columns or 100,000 levels is not timed here, but takes long, so only some models are asked.
_ON_ALL_AXES = "naive_bayes", "kmeans", "regression_tree", "regression_boosting"
_ON_FEW_AXES = [name for name in MODELS if name not in _ON_ALL_AXES and "l2" not in name and "stepwise" not in name]
_TUNED = "FROM tune('rows', 'normal', 'label', 'naive_bayes', {smoothing: range($argument)}$by)"

MODEL_CASES = {
    **{f"train {name}": case for name, case in MODELS.items()},
    "train with steps": _model("naive_bayes", "'label'", steps="{impute: 'median', standardize: true}")
    .at(groups=100)
    .only(*MAIN_AXES),
    "train with many classes": _model("naive_bayes", "'kind'", features="'y'").at(levels=500).only("levels"),
    **{f"predict {name}": _predict(name) for name in _ON_ALL_AXES},
    **{f"predict {name}": _predict(name).only("rows", "groups") for name in _ON_FEW_AXES},
    "coefficients": _detail("coefficients", "linear_regression").at(columns=20),
    "model_summary": _detail("model_summary", "naive_bayes"),
    "centroids": _detail("centroids", "kmeans"),
    "tree_nodes": _detail("tree_nodes", "regression_tree"),
    "tree_cp": _detail("tree_cp", "regression_tree"),
    "model_sql": _detail("model_sql", "regression_boosting").at(levels=1_000),
    "importance": _detail("importance", "naive_bayes").at(groups=200),
    # Each feature is shuffled in turn, and all are scored each time.
    "importance by permutation": of_model("FROM importance('given', reference := 'rows'$by)", "regression_boosting")
    .at(rows=5_000, columns=20, groups=10)
    .needing(columns=2),
    "explain_predictions naive_bayes": _explain("naive_bayes"),
    "explain_predictions regression_boosting": _explain("regression_boosting"),
    "explain_predictions linear_regression": _explain("linear_regression").at(columns=20),
    "explain_predictions isolation_forest": _explain("isolation_forest").only("rows", "groups"),
    "drift": call("drift", "'rows', $features").at(groups=200),
    "drift against a model": of_model("FROM drift('rows', 'given'$by)", "naive_bayes").at(groups=200),
    "folds": call("folds", "$argument, stratify := 'kind'").at(argument=10),
    "cross_validate naive_bayes": call("cross_validate", "$features, 'label', 'naive_bayes', folds := $argument").at(
        argument=3, groups=50
    ),
    "cross_validate regression_tree": call("cross_validate", "$features, 'y', 'regression_tree', folds := 3")
    .at(300, rows=5_000, groups=30)
    .only(*MAIN_AXES),
    "tune": call("tune", "$features, 'label', 'naive_bayes', {smoothing: range($argument)}, folds := 3")
    .at(argument=2, groups=20)
    .without("ties", "list"),
    "trials": Case("FROM trials('given'$by)", _TUNED).at(rows=2_000, argument=3, groups=10).only("groups", "argument"),
}
