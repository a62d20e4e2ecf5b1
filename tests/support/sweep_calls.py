"""A valid call of every table function on one small table, built from the declarations.

An argument gets its value from its name, so a new function is swept with no change here, or fails for want of one.
"""

import math
import os
import re
from dataclasses import dataclass, field, replace
from string import Template

import duckdb

import duckmine.functions  # noqa: F401
from duckmine.models.model import all_methods
from duckmine.plan.call import DECLARATIONS, REQUIRED
from duckmine.plan.sql import literal, quote

# Three clusters in each of two groups, with ties, and with text that differs only in case.
_ROWS = """
SELECT i::INTEGER AS id, (i % 3 * 40 + i * i % 11)::DOUBLE AS x, (i % 3 * 25 + i * 7 % 13)::DOUBLE AS y,
       (i % 3 * 9 + i % 5)::DOUBLE AS amount, ['red', 'Red', 'blue'][1 + i % 3] AS color,
       ['red', 'Red', 'blue'][1 + i * i % 7 % 3] AS guess, i % 3 = 0 OR i % 7 = 0 AS hit,
       ['Good tea', 'bad tea, not good', 'very good jam', 'Éclair', ''][1 + i % 5] AS body,
       (i // 6)::INTEGER AS basket, ['tea', 'Tea', 'jam', 'bun'][1 + i * 5 % 7 % 4] AS item,
       ['north', 'nörth'][1 + i % 2] AS region, (i // 24 * 100 + i % 5)::DOUBLE AS stepped
FROM range(48) numbers(i)"""
LEXICON = "FROM (VALUES ('good', 2), ('bad', -3)) words(word, score)"
TABLES_SQL = f"CREATE TABLE base AS {_ROWS}; CREATE TABLE clean AS FROM base; CREATE TABLE lexicon AS {LEXICON}"
COLUMNS = ["id", "x", "y", "amount", "color", "guess", "hit", "body", "basket", "item", "region", "stepped"]
TABLES = ["rows", "clean", "model", "rules", "tree", "lexicon", "offers"]

SETTINGS = {
    "integer_division": True,
    "default_order": "DESC",
    "default_null_order": "NULLS FIRST",
    "ieee_floating_point_ops": False,
    "default_collation": "nocase.noaccent",
    "TimeZone": "Pacific/Auckland",
    "arrow_large_buffer_size": True,
    "arrow_lossless_conversion": True,
    "arrow_output_version": "1.5",
    "arrow_output_list_view": True,
    "produce_arrow_string_view": True,
    "preserve_insertion_order": False,
}

# `$name` stands for the name of a column or table, which a test may change.
_VALUES = {
    **{name: f"${name}" for name in ("id", "x", "y", "basket", "model", "rules", "tree")},
    **dict.fromkeys(["feature", "value", "score"], "$x"),
    **dict.fromkeys(["cluster", "word"], "$color"),
    **{"source": "$rows", "features": "[$x, $y]", "actual": "$hit", "text": "$body", "items": "$item"},
    **{"k": "3", "eps": "12", "name": "'customers'", "predicted": "$guess"},
}
_MIXED = {"features": "[$x, $color]", "metric": "'gower'"}
_VARIANTS = {
    "ab_test": [
        {"metrics": "[$x, $y]", "variant": "$hit"},
        {"metrics": "$x", "variant": "$hit", "before": "$y", "per": "$amount", "together": "$id"},
    ],
    "assoc_rules": [{"basket": "$basket"}, {"items": "[$hit, $color]"}],
    "boxplot_score": [{}, {"reference": "$clean"}],
    "calibration_curve": [{"score": "$hit"}],
    "change_points": [{"value": "$stepped", "time": "$id"}],
    "choose_k": [{"max_k": "3"}],
    "classification_metrics": [{"actual": "$color"}],
    "cluster_profile": [{"features": "[$x, $guess]"}],
    "column_profile": [{"features": "[$amount, $color, $body]", "target": "$hit"}],
    "confusion_matrix": [{"actual": "$color"}],
    "cross_validate": [
        {"target": "$amount", "method": "'linear_regression'", "folds": "3"},
        {"target": "$color", "method": "'naive_bayes'", "fold": "$guess", "positive": "'red'"},
        {"target": "$hit", "options": "{rounds: 2, min_leaf: 3}", "folds": "2", "time": "$id", "weight": "$amount"},
    ],
    "distances": [{}, _MIXED],
    "drift": [{"reference": "$clean", "features": "[$x, $y, $guess]"}],
    "drivers": [
        {"features": "[$x, $color]", "value": "$amount", "after": "$hit", "max_size": "1"},
        {"features": "[$x, $color]", "value": "$y", "after": "$hit", "max_size": "1", "per": "$amount"},
    ],
    "dtm": [{"weight": "'tfidf'"}],
    "folds": [{"folds": "3", "stratify": "$color", "together": "$basket"}],
    "backtest": [{"time": "$id", "horizon": "3", "windows": "2", "absent": "'unknown'"}],
    "forecast": [{"time": "$id", "horizon": "3"}, {"time": "$id", "horizon": "3", "series": "$hit", "totals": "true"}],
    "hclust": [{"k": "3"}, {"k": "3", **_MIXED}],
    "iforest_score": [
        {"trees": "5"},
        {"trees": "5", "features": "[$x, $color]", "reference": "$clean", "reasons": "2"},
    ],
    "impact": [{"time": "$id", "start": "30"}, {"time": "$id", "start": "30", "features": "[$y]"}],
    "importance": [{}, {"reference": "$rows"}],
    "impute": [{"features": "[$x, $color]"}, {"method": "'knn'", "reference": "$clean"}, {"method": "'regression'"}],
    "itemsets": [{"basket": "$basket"}],
    "kmeans": [
        {"k": "3"},
        {"init": "$color", "standardize": "true"},
        {"k": "3", "features": "[$x, $guess]", "standardize": "true"},
    ],
    "kmeans_steps": [{"init": "$guess", "id": "$id"}],
    "kmedoids": [{}, {"reference": "$clean", **_MIXED}],
    "lifetime_value": [{"customer": "$item", "time": "$id", "amount": "$x", "horizon": "10"}],
    "lof_score": [{}, {"reference": "$clean", "reasons": "2", **_MIXED}],
    "neighbors": [{}, {"reference": "$rows", "standardize": "true"}],
    "pca": [{}, {"reference": "$clean"}],
    "key_phrases": [{}, {"label": "$hit", "min_count": "1"}],
    "link_records": [
        {"features": "[$body, $basket]", "threshold": "0.01"},
        {"features": "[$body, $x, $basket]", "reference": "$rows", "one_to_one": "true", "threshold": "0.01"},
    ],
    "near_duplicates": [{"features": "$body"}, {"features": "[$body, $basket]", "threshold": "0.01"}],
    "recommend_for": [
        {"item": "$basket", "user": "$item", "repeats": "true", "time": "$id"},
        {"item": "$basket", "user": "$id", "weight": "$amount"},
    ],
    "recommendation_metrics": [{"source": "$offers", "actual": "$rows", "item": "$basket", "user": "$item"}],
    "plot_bar": [
        {"category": "$color", "value": "$x", "color": "$hit"},
        {"category": "$color", "value": "$x", "statistic": "'mean'"},
    ],
    "plot_box": [{"category": "$color"}],
    "plot_heatmap": [{"x": "$color", "y": "$hit", "value": "$x"}],
    "plot_line": [{"lower": "$amount", "upper": "$id"}],
    "ranking_metrics": [{}, {"actual": "$color", "positive": "'blue'"}],
    "regression_metrics": [{"actual": "$x", "predicted": "$y"}],
    "seasonal_score": [{"time": "$id"}, {"time": "$id", "features": "[$y, $guess]"}],
    "sentiment": [{}, {"lexicon": "$lexicon"}],
    "sequences": [{"item": "$item", "sequence": "$color", "time": "$basket", "max_size": "3"}],
    "standardize": [{}, {"reference": "$clean"}],
    "subgroups": [{"target": "$hit"}],
    "survival_curve": [{"duration": "$x", "event": "$hit"}],
    "topics": [{}, {"reference": "$clean"}],
    "tune": [{"target": "$hit", "grid": "{leaves: [2, 4]}", "options": "{rounds: 2, min_leaf: 3}", "folds": "2"}],
}
_OPTIONS = {
    "forest": "{trees: 3}",
    "adaboost": "{rounds: 3}",
    "boosting": "{learning_rate: 0.5}",
    "kmeans": "{k: 3}",
    "tree": "{min_split: 6}",
}
_READS = {"centroids": "kmeans", "coefficients": "linear_regression", "model_sql": "logistic_regression"}


@dataclass(frozen=True)
class Case:
    """`inputs` are the calls that make its model, rules or tree, by the name of that argument."""

    function: str
    arguments: dict[str, str]
    inputs: dict[str, "Case"] = field(default_factory=dict)
    name: str = ""

    @property
    def declaration(self):
        return DECLARATIONS[self.function]

    @property
    def columns(self):
        """The columns that it reads."""
        named = re.findall(r"\$(\w+)", " ".join(self.arguments.values()))
        own = [name for name in named if name in COLUMNS]
        return list(dict.fromkeys(own + [name for each in self.inputs.values() for name in each.columns]))

    @property
    def functions(self):
        return [self.function, *(each.function for each in self.inputs.values())]

    def given(self, **arguments):
        return replace(self, arguments=self.arguments | arguments)

    def by(self, columns):
        return replace(self.given(by=columns), inputs={name: each.by(columns) for name, each in self.inputs.items()})

    def sql(self, **renamed):
        names = {name: renamed.get(name, name) for name in COLUMNS + TABLES}
        texts = {name: literal(new if name in COLUMNS else quote(new)) for name, new in names.items()}
        call = ", ".join(f"{quote(name)} := {Template(sql).substitute(texts)}" for name, sql in self.arguments.items())
        ctes = ", ".join(f"{quote(names[name])} AS ({each.sql(**renamed)})" for name, each in self.inputs.items())
        return f"{'WITH ' * bool(ctes)}{ctes} FROM {self.function}({call})"


def case_of(function, **given):
    required = [p.name for p in DECLARATIONS[function].parameters if p.default is REQUIRED and p.name not in given]
    arguments = {name: _VALUES[name] for name in required} | given
    # Levels that differ only in case are refused unless they are listed.
    named = " ".join(arguments.get(name, "") for name in ("features", "item", "items", "target"))
    if spelled_twice := re.findall(r"\$(?:color|guess|item)\b", named):
        arguments["categorical"] = f"[{', '.join(spelled_twice)}]"
    return Case(function, arguments)


def training(method):
    task, options = all_methods()[method].task, _OPTIONS.get(method.rpartition("_")[2], "NULL")
    target = {"regression": "$amount", "classification": "$hit"}.get(task, "NULL")
    features = "[$x, $y]" if task == "clustering" else "[$x, $y, $guess]"
    return case_of("train", features=features, target=target, method=literal(method), options=options)


def _cases_of(function):
    tables = DECLARATIONS[function].tables
    if function == "train":
        return [training("naive_bayes")]
    if function == "predict":
        return [replace(case_of(function), inputs={"model": training(name)}, name=name) for name in all_methods()]
    makers = {
        "model": training(_READS.get(function, "classification_tree")),
        "rules": case_of("assoc_rules", basket="$basket"),
        "tree": case_of("hclust_tree"),
    }
    if function == "trials":
        makers["model"] = case_of("tune", **_VARIANTS["tune"][0])
    inputs = {name: makers[name] for name in tables if name in makers}
    if function == "recommendation_metrics":
        inputs = {"offers": case_of("recommend_for", **_VARIANTS["recommend_for"][0], top="2")}
    variants = _VARIANTS.get(function, [{}])
    return [replace(case_of(function, **v), inputs=inputs, name=str(i or "")) for i, v in enumerate(variants)]


CASES = {
    f"{function}-{case.name}".rstrip("-"): case
    for function, declaration in sorted(DECLARATIONS.items())
    if declaration.tables
    for case in _cases_of(function)
}


def share_of(case, items, count):
    """`count` of the items, others for each case, so that all get their turn. DUCKMINE_FULL_SWEEP=1 takes them all."""
    items, start = list(items), list(CASES.values()).index(case) * count
    if os.environ.get("DUCKMINE_FULL_SWEEP") or len(items) <= count:
        return items
    return [items[(start + step) % len(items)] for step in range(count)]


@dataclass
class Outcome:
    """A result, or duckmine's own refusal."""

    columns: list[str]
    rows: list[tuple]
    refusal: str | None = None

    def without(self, *names):
        kept = [index for index, name in enumerate(self.columns) if name not in names]
        rows = [tuple(row[index] for index in kept) for row in self.rows]
        return Outcome([self.columns[index] for index in kept], rows, self.refusal)

    def unordered(self):
        return replace(self, rows=sorted(self.rows, key=lambda row: repr(_rounded(row))))


def run(con, sql, functions, select="*"):
    """Fails on any error but one sentence from one of the functions."""
    try:
        cursor = con.execute(f"SELECT {select} FROM ({sql})")
        return Outcome([column[0] for column in cursor.description], cursor.fetchall())
    except duckdb.Error as error:
        message = str(error)
    own = re.fullmatch(rf"\w+(?: Input)? Error: ((?:{'|'.join(functions)}): [^\n]+\.)(?:\n\nLINE .*)?", message, re.S)
    assert own and "internal error" not in message, f"{message[:300]}\n{sql}"
    return Outcome([], [], own[1])


def _rounded(value):
    if isinstance(value, list | tuple):
        return [_rounded(each) for each in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value


def leaves(value):
    """Every plain value in rows, lists and maps. Text is cut at its numbers, so that they too can be compared."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves(each)]
    if isinstance(value, str):
        parts = re.split(r"(\d+\.\d+(?:e[-+]?\d+)?)", value)
        return [float(part) if index % 2 else part for index, part in enumerate(parts)]
    return [value]


def close(a, b):
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))
    return a == b


def assert_same(found, expected, agree=close):
    assert found.refusal == expected.refusal
    assert len(found.rows) == len(expected.rows)
    for row, expected_row in zip(found.without("checksum").rows, expected.without("checksum").rows, strict=True):
        ours, theirs = leaves(row), leaves(expected_row)
        assert len(ours) == len(theirs) and all(map(agree, ours, theirs)), f"{row!r:.400} != {expected_row!r:.400}"
