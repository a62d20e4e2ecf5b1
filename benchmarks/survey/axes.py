"""A case, and the statements that run it at one size along one axis."""

import re
from dataclasses import dataclass, field, replace
from string import Template

from benchmarks.survey.tables import WIDTHS

ROWS_IN_A_GROUP = 8
ROWS_OF_A_LEVEL = 2
# A function's source has only those of these that its case names, so that copying the others does not hide its cost.
_COLUMNS = "skewed tied sorted normal gappy kind grade odd flag y guess chance label words items body vector"
_NUMBERS = [f"x{number}" for number in range(max(WIDTHS))]
_WIDE_FEATURES = [f"{'x' if number % 8 else 'c'}{number}" for number in range(max(WIDTHS))]


@dataclass(frozen=True)
class Axis:
    """`usual` is the smaller of its two sizes. It bears on a case whose SQL holds the pattern `sign`."""

    usual: int
    sign: str


AXES = {
    "rows": Axis(20_000, r"\brows\b|\blines\b"),
    # Rows again, with features of few values.
    "ties": Axis(20_000, r"\$(numbers|features)"),
    "columns": Axis(200, r"\$(numbers|features|columns)"),
    # The same numbers as one column.
    "list": Axis(200, r"\$(numbers|features)|\bvector\b"),
    # Columns that the call does not name.
    "passing": Axis(200, r"'rows'|'lines'"),
    # Groups and levels bring their own few rows, so that work for every pair of a row and a level shows as a square.
    "groups": Axis(5_000, r"\$by"),
    "levels": Axis(10_000, r"\$features|\b(kind|items?|body)\b"),
    "argument": Axis(0, r"\$argument"),
}
MAIN_AXES = "rows", "columns", "groups", "levels"


@dataclass(frozen=True)
class Case:
    """`sql` reads the view `rows`, or `lines` with a row for each item, and `given`, which is made first and not timed.

    Both may hold `$by`, `$argument`, and the features: as `$numbers`, as `$features` with categories too, or as
    `$columns`, which is one category unless it is many numbers.

    `sizes` are the usual ones that differ from their axes'. `needs` are the powers of the size that the method
    needs, where it is not linear. Ties and levels need what rows do, unless they are named.
    """

    sql: str
    given: str = ""
    sizes: dict[str, int] = field(default_factory=dict)
    needs: dict[str, float] = field(default_factory=dict)
    rows_if_wide: int = 1_000
    skipped: set[str] = field(default_factory=set)

    def at(self, rows_if_wide=None, **sizes):
        return replace(self, sizes=self.sizes | sizes, rows_if_wide=rows_if_wide or self.rows_if_wide)

    def needing(self, **needs):
        return replace(self, needs=self.needs | needs)

    def without(self, *axes):
        return replace(self, skipped=self.skipped | set(axes))

    def only(self, *axes):
        """For a variant of a case, which would show nothing new on the other axes."""
        return self.without(*set(AXES) - set(axes))

    def usual(self, axis):
        return self.sizes.get(axis, self.usual("rows") if axis == "ties" else AXES[axis].usual)

    def need(self, axis):
        return self.needs.get(axis, self.need("rows") if axis in ("ties", "levels") else 1)

    def has(self, axis):
        return axis not in self.skipped and bool(re.search(AXES[axis].sign, self.sql + self.given))

    def statements(self, axis, size):
        """What prepares the case, and then the statement to measure."""
        fields = {
            "by": ", by := 'part'" if axis == "groups" else "",
            "argument": size if axis == "argument" else self.usual("argument"),
            **_features(axis, size),
        }
        sql, given = (Template(text).substitute(fields) for text in (self.sql, self.given))
        made = {"VIEW rows": self._rows(axis, size, sql + given)}
        if "lines" in sql + given:
            made["VIEW lines"] = "SELECT * EXCLUDE (items), unnest(items) AS item FROM rows"
        if given:
            made["TABLE given"] = given
        preparation = "; ".join(f"CREATE OR REPLACE TEMP {name} AS {query}" for name, query in made.items())
        return preparation, f"CREATE OR REPLACE TEMP TABLE ours AS {sql}"

    def _rows(self, axis, size, text):
        named = set(re.findall(r"\w+", text.replace("lines", "items")))
        columns = {name: name for name in _COLUMNS.split() if name in named}
        table, count = "awkward", self.usual("rows")
        match axis:
            case "rows" | "ties":
                count = size
            case "columns" | "passing" | "list":
                table, count = f"wide_{size}", min(count, self.rows_if_wide)
                further = {"columns": _WIDE_FEATURES if "c0" in named else _NUMBERS, "passing": _NUMBERS}
                columns |= {name: name for name in further[axis][:size]} if axis in further else {}
            case "groups":
                count = ROWS_IN_A_GROUP * size
            case "levels":
                count, level = ROWS_OF_A_LEVEL * size, f"'level' || (hash(id, 1) % {size})"
                varied = {"kind": level, "items": f"list_append(items, {level})", "body": f"body || ' ' || {level}"}
                columns |= {name: sql for name, sql in varied.items() if name in columns}
        if "vector" in columns and axis != "list":
            columns["vector"] = "[skewed, tied, sorted, normal]"
        columns["part"] = f"(hash(id) % {size if axis == 'groups' else 1})::INTEGER"
        select = ", ".join(name if sql == name else f"{sql} AS {name}" for name, sql in columns.items())
        return f"SELECT id, {select} FROM {table} WHERE id < {count}"


def call(function, arguments):
    return Case(f"FROM {function}('rows', {arguments}$by)")


def _features(axis, size):
    numbers = ["skewed", "tied", "sorted", "normal"]
    features, columns = ["skewed", "tied", "normal", "kind"], ["kind"]
    match axis:
        case "ties":
            numbers = features = ["tied", "odd", "grade"]
        case "columns":
            numbers = columns = _NUMBERS[:size]
            features = _WIDE_FEATURES[:size]
        case "list":
            numbers = features = ["vector"]
    return {"numbers": numbers, "features": features, "columns": columns}
