"""What the survey runs: a query for each function, with the sizes that suit it and the growth that its method needs."""

from benchmarks.survey.axes import MAIN_AXES, Case, call
from benchmarks.survey.change_cases import CHANGE_CASES
from benchmarks.survey.model_cases import MODEL_CASES, of_model

_WITH_GAPS = "list_append($features, 'gappy')"
_GUESSES = "SELECT *, if(odd, kind, lag(kind) OVER ()) AS guessed FROM rows"
_TERMS = "FROM vectorize('rows', 'body')"
COLUMN_CASES = {
    "(a plain SELECT)": Case("FROM query_table('rows')"),
    "column_profile": call("column_profile", "$features").at(groups=200).without("list"),
    "column_profile with a target": call("column_profile", "$features, 'flag'").at(groups=50).only(*MAIN_AXES),
    "standardize": call("standardize", "$numbers"),
    "standardize by a reference": call("standardize", "$numbers, 'rows'").only("rows", "columns", "groups"),
    "impute median": call("impute", _WITH_GAPS),
    "impute by a reference": call("impute", f"{_WITH_GAPS}, reference := 'rows'").without("ties", "passing"),
    "impute knn": call("impute", "'gappy', 'knn', $argument, $features").at(rows=10_000, argument=10),
    # Normal equations hold a cell for each pair of regressors, and solving them takes the cube.
    "impute regression": call("impute", "'gappy', 'regression', predictors := $features")
    .at(columns=20, levels=100, groups=500)
    .needing(columns=3, levels=3)
    .without("list", "passing"),
    "correlations": call("correlations", "list_append($numbers, 'gappy')").needing(columns=2, list=2),
    "box_stats": call("box_stats", "'skewed'"),
    "boxplot_score": call("boxplot_score", "'skewed'"),
    **{name: call(name, "$numbers, 2") for name in ("pca", "pca_loadings")},
    "pca of terms": Case("FROM pca('given', 'terms', $argument$by)", _TERMS)
    .at(rows=2_000, argument=2, groups=10, levels=2_000)
    .without("passing"),
    "regression_metrics": call("regression_metrics", "'y', 'guess'"),
    **{
        name: Case(f"FROM {name}('given', 'kind', 'guessed'$by)", _GUESSES)
        for name in ("classification_metrics", "confusion_matrix")
    },
    "calibration_curve": call("calibration_curve", "'flag', 'chance', bins := $argument").at(argument=10),
    **{name: call(name, "'flag', 'guess'") for name in ("ranking_metrics", "pr_curve", "roc_curve", "lift_curve")},
}


def _of_all_pairs(function, arguments):
    return call(function, arguments).at(rows=500, levels=250).needing(rows=2)


def _linkage(name):
    return f"$numbers, 3, linkage := '{name}'"


DISTANCE_CASES = {
    **{
        name: Case(f"SELECT {name}(words, items) FROM rows").at(rows=5_000).only("rows")
        for name in ("jaccard", "jaccard_distance", "set_jaccard")
    },
    **{
        name: Case(f"SELECT {name}(vector, list_reverse(vector)) FROM rows")
        for name in ("matching", "matching_distance", "euclidean_distance", "manhattan_distance", "cosine_distance")
    },
    "distances": _of_all_pairs("distances", "$numbers, 'id'").at(rows=200),
    "neighbors": call("neighbors", "$numbers, 'id', $argument").at(rows=10_000, argument=5),
    "neighbors gower": call("neighbors", "$features, 'id', metric := 'gower'").at(300, rows=5_000).only(*MAIN_AXES),
    "kmeans": call("kmeans", "$numbers, $argument").at(argument=3),
    "kmeans with categories": call("kmeans", "$features, 3, standardize := true").at(groups=500).only(*MAIN_AXES),
    "kmeans_steps": call("kmeans_steps", "$numbers, $argument").at(argument=3, groups=100),
    # It runs k-means for each k up to its argument, and its silhouettes compare all pairs of a sample.
    "choose_k": call("choose_k", "$numbers, $argument")
    .at(rows=2_000, argument=4, groups=200)
    .needing(rows=2, argument=2),
    "hclust ward": call("hclust", _linkage("ward")).at(rows=10_000),
    "hclust single": call("hclust", _linkage("single")).at(rows=10_000).only(*MAIN_AXES, "ties"),
    **{f"hclust {name}": _of_all_pairs("hclust", _linkage(name)).only(*MAIN_AXES) for name in ("average", "centroid")},
    "hclust pairwise_median": _of_all_pairs("hclust", _linkage("pairwise_median")).at(rows=200).only(*MAIN_AXES),
    "hclust_tree": call("hclust_tree", "$numbers, 'id'").at(rows=10_000),
    "silhouette": _of_all_pairs("silhouette", "$numbers, 'kind'").at(rows=2_000, levels=500),
    "cluster_profile": call("cluster_profile", "$features, 'label'"),
    "cluster_profile of many clusters": call("cluster_profile", "['skewed', 'normal'], 'kind'").only("levels"),
    "kmedoids": _of_all_pairs("kmedoids", "$features, $argument, 'gower'").at(argument=3),
    "dbscan": call("dbscan", "$numbers, $argument / 100").at(rows=10_000, argument=20),
    "lof_score": call("lof_score", "$numbers, $argument").at(rows=10_000, argument=10),
    "lof_score gower": call("lof_score", "$features, metric := 'gower'").at(300, rows=2_000).only(*MAIN_AXES),
    "lof_score with reasons": call("lof_score", "$numbers, reference := 'rows', reasons := 3")
    .at(300, rows=5_000, groups=1_000)
    .only(*MAIN_AXES),
    "orh_score": _of_all_pairs("orh_score", "$numbers"),
    "iforest_score": call("iforest_score", "$features, $argument").at(rows=5_000, argument=100, groups=200),
    "iforest_score with reasons": call("iforest_score", "$features, reasons := 3")
    .at(rows=1_000, groups=50, levels=500)
    .only(*MAIN_AXES),
}

_RULES = "FROM assoc_rules('rows', 'items', min_support := 0.002, min_confidence := 0.1)"
_FLAGS = r"SELECT kind, part, COLUMNS('^x\d|^id') > 4 FROM rows"
_VISITS = "WITH visits AS (SELECT *, id // 5 AS who FROM query_table('lines')) "
_OFFERS = "SELECT * RENAME (id AS basket), row_number() OVER (PARTITION BY id) AS rank FROM lines"
_WITH_A_GUEST = "SELECT id AS who, item FROM lines UNION ALL SELECT -1, 'only' || id FROM rows"
BASKET_CASES = {
    **{
        name: call(name, "'items', min_support := 1 / $argument, max_size := 2").at(argument=100)
        for name in ("itemsets", "assoc_rules")
    },
    "itemsets of lines": Case("FROM itemsets('lines', 'item', 'id', max_size := 2$by)").only("rows", "levels"),
    "itemsets of columns": Case("FROM itemsets('given', $columns, max_size := 2)", _FLAGS)
    .needing(columns=2)
    .only("rows", "columns", "levels"),
    "recommend": Case("FROM recommend('lines', 'item', 'given', 'id', $argument$by)", _RULES).at(
        rows=10_000, argument=3
    ),
    "sequences": Case(_VISITS + "FROM sequences('visits', 'item', 'who', 'id', 1 / $argument, max_size := 2$by)").at(
        argument=100, groups=1_000
    ),
    "recommend_for": Case("FROM recommend_for('lines', 'item', 'id', $argument$by)").at(
        rows=2_000, argument=10, groups=20, levels=1_000
    ),
    "recommend_for with a guest": Case("FROM recommend_for('given', 'item', 'who')", _WITH_A_GUEST)
    .at(rows=5_000)
    .only("rows"),
    "recommendation_metrics": Case("FROM recommendation_metrics('given', 'lines', 'item', 'id'$by)", _OFFERS),
}

_LEXICON = "SELECT DISTINCT kind AS word, length(kind) - 5 AS score FROM rows"
TEXT_CASES = {
    # Longer n-grams are more, and each is longer.
    "tokenize": Case("SELECT tokenize(body, stem := true, ngrams := $argument) FROM rows")
    .at(rows=10_000, argument=1)
    .needing(argument=2),
    **{
        name: call(name, arguments).at(rows=10_000, groups=1_000)
        for name, arguments in {"terms": "'body'", "dtm": "'body', 'id', 'tfidf'", "vectorize": "'body'"}.items()
    },
    "topics": call("topics", "'body', $argument").at(rows=2_000, argument=5, groups=20).needing(argument=2),
    "key_phrases": call("key_phrases", "'body', 'label', $argument").at(rows=5_000, argument=20, groups=50),
    "key_phrases of many labels": call("key_phrases", "'body', 'kind'").at(levels=1_000).only("levels"),
    "near_duplicates": call("near_duplicates", "list_append($columns, 'body')").at(
        100, rows=5_000, groups=1_000, levels=2_500
    ),
    "near_duplicates of one text": call("near_duplicates", "'body'")
    .at(rows=5_000, groups=1_000, levels=2_500)
    .only(*MAIN_AXES),
    "link_records": call("link_records", "list_append($features, 'body'), 'id'")
    .at(100, rows=5_000, columns=20, groups=50, levels=2_500)
    .without("list"),
    "link_records to a reference": call("link_records", "['kind', 'body', 'y'], 'id', 'rows', one_to_one := true")
    .at(rows=2_500, groups=50, levels=1_000)
    .only(*MAIN_AXES),
    "embed": Case("SELECT embed(body, 'Xenova/all-MiniLM-L6-v2') FROM rows").at(rows=10).only("rows"),
    "sentiment": call("sentiment", "'body'").at(rows=10_000),
    "sentiment with a lexicon": Case("FROM sentiment('rows', 'body', 'given')", _LEXICON).only("levels"),
}

# A plot has at most 36 panels, which are its groups, and 100 boxes or columns of cells.
_PLOTS = {
    "plot_histogram": call("plot_histogram", "'skewed', $argument").at(argument=50),
    "plot_box": call("plot_box", "'skewed', 'kind'").at(levels=8),
    "plot_bar": call("plot_bar", "'kind', 'skewed', max_bars := $argument").at(argument=10),
    "plot_heatmap": call("plot_heatmap", "'kind', 'flag', 'skewed'").at(levels=8),
    "plot_scatter": call("plot_scatter", "'skewed', 'y', 'label'"),
    "plot_line": call("plot_line", "'sorted', 'y'"),
    "plot_curve": call("plot_curve", "'flag', 'guess'"),
    "plot_wordcloud": call("plot_wordcloud", "'kind', max_words := $argument").at(argument=20),
    "plot_dendrogram": Case(
        "FROM plot_dendrogram('given', $argument$by)", "FROM hclust_tree('rows', ['skewed', 'y'], 'id'$by)"
    )
    .at(rows=10_000, argument=2)
    .without("passing"),
    "plot_tree": of_model("FROM plot_tree('given'$by)", "regression_tree").only("groups", "levels"),
}

CASES = {
    # These have no size, so a LIMIT stands in for one.
    "duckmine_functions": Case("FROM duckmine_functions() LIMIT $argument").at(argument=10),
    "duckmine_demo": Case("FROM duckmine_demo('customers') LIMIT $argument").at(argument=100),
    **COLUMN_CASES,
    **CHANGE_CASES,
    **DISTANCE_CASES,
    **MODEL_CASES,
    **BASKET_CASES,
    **TEXT_CASES,
    **{name: case.at(groups=3) for name, case in _PLOTS.items()},
}
