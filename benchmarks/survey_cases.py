"""What the survey runs: a query for each function, on awkward data."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

FEATURES = {
    "mixed": "['skewed', 'tied', 'sorted', 'normal']",
    "tied": "['tied', 'flag', 'grade']",
    "wide": "['embedding']",
}
SYLLABLES = ["ka", "ri", "mo", "ing", "es", "ü", "жи", "ло", "é", "東", "st", "an"]
COMMON_WORDS = ["the", "not", "good", "bad", "very", "Great!", "isn't"]


def awkward_rows(count, seed=0):
    """Skewed, tied, sorted, wide and non-ASCII columns, in which a tenth of the rows are copies."""
    random = np.random.default_rng(seed)
    skewed, normal = random.lognormal(size=count), random.normal(size=count)
    tied, kind = random.poisson(2, count), random.zipf(1.5, count) % 30
    signal = np.log(skewed) + normal * (kind % 2) + tied / 3
    y = signal + random.normal(size=count)
    words = pa.array(COMMON_WORDS + ["".join(random.choice(SYLLABLES, 2 + i % 4)) for i in range(30_000)])

    def lists(values, lengths):
        return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), values(lengths.sum()))

    embedding = random.normal(size=(count, 6)) @ random.normal(size=(6, 48)) + random.normal(size=(count, 48))
    columns = {
        "skewed": skewed,
        "normal": normal,
        "tied": tied,
        "sorted": np.sort(random.exponential(size=count)),
        "flag": y > 1.5,
        "grade": kind % 4,
        "gappy": pa.array(signal, mask=random.random(count) < 0.05),
        "kind": words.take(kind + 100),
        "embedding": pa.FixedSizeListArray.from_arrays(embedding.ravel(), 48),
        "words": lists(lambda n: words.take((random.zipf(1.15, n) - 1) % len(words)), random.geometric(0.07, count)),
        "items": lists(lambda n: words.take(random.zipf(1.2, n) % 2_000), random.integers(1, 7, count)),
        "y": y,
        "guess": signal.round(3),
        "label": words.take(np.digitize(y, [0, 1.5]) + 50),
        "guessed_label": words.take(np.digitize(signal, [0, 1.5]) + 50),
    }
    original = np.maximum.accumulate(np.where(random.random(count) < 0.1, 0, np.arange(count)))
    return pa.table(columns).take(original).append_column("id", pa.array(np.arange(count)))


@dataclass
class Case:
    """`sql` reads the view `rows`, and `given` if there is one, which is made beforehand and not timed.

    Both may hold `$features` and `$by`. `usual` is a usual number of rows for the method.
    """

    sql: str
    usual: int = 50_000
    given: str | None = None


def _call(function, arguments, usual=50_000, given=None):
    return Case(f"FROM {function}('rows', {arguments}$by)", usual, given)


def _scalar(call):
    return Case(f"SELECT {call} FROM rows")


def _model(method, target, features="$features", extra=""):
    return f"FROM train('rows', {features}, {target}, '{method}'{extra}$by)"


_BAG = ", preprocess := {text: 'body'}"
MODELS = {
    "linear_regression": (_model("linear_regression", "'y'"), 50_000),
    "logistic_regression": (_model("logistic_regression", "'flag'", "['skewed', 'tied', 'normal']"), 50_000),
    "naive_bayes": (_model("naive_bayes", "'label'"), 50_000),
    "naive_bayes on text": (_model("naive_bayes", "'label'", "'body'", _BAG), 10_000),
    "kmeans": (_model("kmeans", "NULL", extra=", options := {k: 3}"), 50_000),
    "regression_tree": (_model("regression_tree", "'y'"), 20_000),
    "classification_tree": (_model("classification_tree", "'label'", "['gappy', 'kind', 'tied']"), 20_000),
    "classification_tree on text": (_model("classification_tree", "'label'", "'body'", _BAG), 2_000),
    "regression_forest": (_model("regression_forest", "'y'"), 2_000),
    "classification_forest": (_model("classification_forest", "'label'"), 2_000),
    "adaboost": (_model("adaboost", "'label'"), 10_000),
}
_DETAILS = {
    "coefficients": "linear_regression",
    "model_summary": "linear_regression",
    "centroids": "kmeans",
    "importance": "regression_tree",
    "model_sql": "regression_tree",
    "tree_nodes": "regression_tree",
    "tree_cp": "regression_tree",
}
_LINKAGES = {"ward": 10_000, "single": 10_000, "average": 1_000, "centroid": 1_000, "pairwise_median": 300}
_RULES = "FROM assoc_rules('rows', 'items', min_support := 0.002, min_confidence := 0.1)"
_TREE = "FROM hclust_tree('rows', $features, 'id')"

# These cost from a fifth of a millisecond to several for each group. They get this share of the many groups.
_SHARE_OF_GROUPS = (
    {"_forest": 0.01, "iforest_score with": 0.01, "drift": 0.1, "adaboost": 0.02, "on text": 0.05}
    | dict.fromkeys(["tune", "trials", "recommend_for", "topics", "key_phrases"], 0.01)
    | dict.fromkeys(
        [
            "ion_tree",
            "logistic",
            "cross_validate",
            "choose_k",
            "subgroups",
            "drivers",
            "kmeans_steps",
            "train kmeans",
            "predict kmeans",
        ],
        0.1,
    )
    | dict.fromkeys(_DETAILS, 0.1)
)


def groups_for(name, many):
    return max(2, int(many * next((share for word, share in _SHARE_OF_GROUPS.items() if word in name), 1)))


CASES = {
    "duckmine_functions": Case("FROM duckmine_functions()", 100),
    "duckmine_demo": Case("FROM duckmine_demo('customers')", 100),
    **{name: _scalar(f"{name}(words, items)") for name in ("jaccard", "jaccard_distance", "set_jaccard")},
    **{name: _scalar(f"{name}([tied, grade, 1], [grade, 2, tied])") for name in ("matching", "matching_distance")},
    **{
        name: _scalar(f"{name}(embedding, list_reverse(embedding))")
        for name in ("euclidean_distance", "manhattan_distance", "cosine_distance")
    },
    "distances": _call("distances", "$features, 'id'", 300),
    "neighbors": _call("neighbors", "$features, 'id'", 10_000),
    "neighbors gower": _call("neighbors", "['skewed', 'kind', 'gappy'], 'id', metric := 'gower'", 2_000),
    "standardize": _call("standardize", "['skewed', 'tied', 'gappy']"),
    "impute median": _call("impute", "['gappy', 'kind']"),
    **{
        f"impute {method}": _call("impute", f"'gappy', '{method}', predictors := ['skewed', 'tied', 'kind']", 10_000)
        for method in ("knn", "regression")
    },
    "correlations": _call("correlations", "['skewed', 'tied', 'sorted', 'normal', 'gappy']"),
    "box_stats": _call("box_stats", "'skewed'"),
    "kmeans": _call("kmeans", "$features, 3"),
    "kmeans_steps": _call("kmeans_steps", "$features, 3"),
    "choose_k": _call("choose_k", "$features", 2_000),
    **{f"hclust {name}": _call("hclust", f"$features, 3, linkage := '{name}'", n) for name, n in _LINKAGES.items()},
    "hclust_tree": _call("hclust_tree", "$features, 'id'", 10_000),
    "silhouette": _call("silhouette", "$features, 'label'", 2_000),
    "cluster_profile": _call("cluster_profile", "['skewed', 'tied', 'kind'], 'label'"),
    "kmedoids": _call("kmedoids", "$features, 3", 1_000),
    "dbscan": _call("dbscan", "$features, 0.3", 10_000),
    "pca": _call("pca", "$features"),
    "pca_loadings": _call("pca_loadings", "$features"),
    "itemsets": _call("itemsets", "'items', max_size := 2"),
    "assoc_rules": _call("assoc_rules", "'items', max_size := 2"),
    "recommend": Case("FROM recommend('lines', 'item', 'given', 'id'$by)", 20_000, _RULES),
    "sequences": Case(
        "WITH t AS (SELECT *, id // 5 AS who FROM lines) FROM sequences('t', 'item', 'who', 'id', max_size := 2$by)"
    ),
    "forecast": Case(
        "WITH t AS (SELECT *, rank() OVER (PARTITION BY part ORDER BY id) AS step FROM rows) "
        "FROM forecast('t', 'y', 'step', 12$by)"
    ),
    "seasonal_score": Case(
        "WITH t AS (SELECT y, part, rank() OVER (PARTITION BY part ORDER BY id) AS step FROM rows) "
        "FROM seasonal_score('t', 'y', 'step'$by)"
    ),
    "subgroups": _call("subgroups", "['skewed', 'tied', 'normal', 'kind'], 'flag'"),
    "drivers": _call("drivers", "['skewed', 'tied', 'normal', 'kind'], 'y', 'flag'"),
    "recommend_for": Case("FROM recommend_for('lines', 'item', 'id'$by)", 5_000),
    "recommendation_metrics": Case(
        "FROM recommendation_metrics('given', 'lines', 'item', 'id'$by)",
        20_000,
        "SELECT * RENAME (id AS basket), row_number() OVER (PARTITION BY id) AS rank FROM lines",
    ),
    "lof_score": _call("lof_score", "$features", 10_000),
    "boxplot_score": _call("boxplot_score", "'skewed'"),
    "orh_score": _call("orh_score", "$features", 1_000),
    "iforest_score": _call("iforest_score", "$features", 20_000),
    "iforest_score with reasons": _call("iforest_score", "['skewed', 'kind', 'gappy'], reasons := 3", 2_000),
    "lof_score with reasons": _call("lof_score", "$features, reference := 'rows', reasons := 3", 10_000),
    "drift": _call("drift", "'rows', ['skewed', 'kind', 'gappy']"),
    **{
        f"explain_predictions {name}": _call("explain_predictions", "'given', 'id'", 20_000, MODELS[name][0])
        for name in ("linear_regression", "regression_tree")
    },
    "tokenize": _scalar("tokenize(body, stem := true)"),
    "terms": _call("terms", "'body'", 20_000),
    "dtm": _call("dtm", "'body', 'id', weight := 'tfidf'", 20_000),
    "vectorize": _call("vectorize", "'body'", 20_000),
    "topics": _call("topics", "'body', 5", 5_000),
    "key_phrases": _call("key_phrases", "'body', 'label'", 5_000),
    "near_duplicates": _call("near_duplicates", "['body', 'kind']", 5_000),
    "embed": Case("SELECT embed(body, 'Xenova/all-MiniLM-L6-v2') FROM (FROM rows LIMIT 100)", 100),
    "sentiment": _call("sentiment", "'body'", 20_000),
    "sentiment with a lexicon": _call(
        "sentiment", "'body', 'given'", 20_000, "SELECT DISTINCT kind AS word, length(kind) - 5 AS score FROM rows"
    ),
    **{f"train {name}": Case(sql, usual) for name, (sql, usual) in MODELS.items()},
    **{f"predict {name}": _call("predict", "'given'", usual, sql) for name, (sql, usual) in MODELS.items()},
    **{name: Case(f"FROM {name}('given'$by)", 5_000, MODELS[method][0]) for name, method in _DETAILS.items()},
    "folds": _call("folds", "stratify := 'label'"),
    "cross_validate linear_regression": _call("cross_validate", "$features, 'y', 'linear_regression', folds := 3"),
    "cross_validate naive_bayes": _call("cross_validate", "$features, 'label', 'naive_bayes', folds := 3"),
    "tune": _call("tune", "$features, 'y', 'linear_regression', folds := 3"),
    "trials": Case("FROM trials('given'$by)", 5_000, "FROM tune('rows', $features, 'y', 'linear_regression'$by)"),
    "calibration_curve": Case(
        "WITH t AS (SELECT *, 1 / (1 + exp(-guess)) AS chance FROM rows) "
        "FROM calibration_curve('t', 'flag', 'chance'$by)"
    ),
    "regression_metrics": _call("regression_metrics", "'y', 'guess'"),
    **{name: _call(name, "'label', 'guessed_label'") for name in ("classification_metrics", "confusion_matrix")},
    **{name: _call(name, "'flag', 'guess'") for name in ("ranking_metrics", "pr_curve", "roc_curve", "lift_curve")},
    # A plot has a panel for each group, so these take no `by`.
    "plot_histogram": Case("FROM plot_histogram('rows', 'skewed')"),
    "plot_box": Case("FROM plot_box('rows', 'skewed', 'label')"),
    "plot_bar": Case("FROM plot_bar('rows', 'label', 'skewed')"),
    "plot_heatmap": Case("FROM plot_heatmap('rows', 'label', 'flag', 'skewed')"),
    "plot_scatter": Case("FROM plot_scatter('rows', 'skewed', 'y', 'label')", 10_000),
    "plot_line": Case("FROM plot_line('rows', 'sorted', 'y')", 10_000),
    "plot_curve": Case("FROM plot_curve('rows', 'flag', 'guess')"),
    "plot_dendrogram": Case("FROM plot_dendrogram('given', 3)", 1_000, _TREE),
    "plot_tree": Case("FROM plot_tree('given')", 1_000, MODELS["regression_tree"][0]),
    "plot_wordcloud": Case("FROM plot_wordcloud('given', 'word', 'count')", 1_000, "FROM terms('rows', 'body')"),
}
