"""What differs between the databases that `model_sql` writes for. In each piece of SQL, `{0}` is its operand."""

from __future__ import annotations

from dataclasses import dataclass, replace

from duckmine.models.sql.formulas import MOST_CHARACTERS
from duckmine.plan.matching import fold_sql
from duckmine.plan.sql import literal, quote


@dataclass(frozen=True)
class Dialect:
    name: str
    double: str
    folded: str
    """Text in lower case, less its outer spaces, and compared byte by byte whatever its column's collation."""
    exact: str
    """Text as it is, compared byte by byte."""
    not_nan: str = "{0}"
    member: str | None = None
    """A list's member. `{1}` counts from 1, and `{2}` from 0."""
    seconds: str | None = None
    """A date or timestamp as seconds since 1970."""
    zoned_seconds: str | None = None
    """The same for a timestamp with a time zone, where `seconds` would read it in the session's zone."""
    truth: str | None = "{0}"
    """None where any text would pass for false. There `double` must not let it pass for 0 either."""
    booleans: tuple[str, str] = ("false", "true")
    greatest: str = "greatest"
    least: str = "least"
    ln: str = "ln"
    longest_list: int | None = None
    """The most values in one `IN`. DuckDB is very slow with a thousand longer lists, and plans joins for them."""
    deepest_case: int | None = None
    most_bytes: int = MOST_CHARACTERS
    translated: str | None = None
    """Text with each letter of `{1}` replaced by that of `{2}`, where `folded` lowers only ASCII."""
    fence: str | None = None
    """What ends a subquery whose columns are to be worked out once. None where a model is not written as a subquery."""

    def identifier(self, name: str) -> str:
        if self.name == "duckdb":
            return quote(name)
        if self.name == "sqlite":  # which would take a name in double quotes for text, if no column has it
            return "`" + name.replace("`", "``") + "`"
        from sqlglot import exp

        return exp.to_identifier(name, quoted=True).sql(self.name)

    def text(self, value: str) -> str:
        if self.name == "duckdb":
            return literal(value)
        from sqlglot import exp

        written = (exp.National(this=value) if self.name == "tsql" else exp.Literal.string(value)).sql(self.name)
        # Spark would take ${name} for one of its variables, also inside quotes.
        return written.replace("${", r"\u0024{") if self.name in ("spark", "databricks") else written


_DUCKDB = Dialect(
    "duckdb",
    double="CAST({0} AS DOUBLE)",
    folded=fold_sql("CAST({0} AS VARCHAR)") + " COLLATE C",
    exact="CAST({0} AS VARCHAR) COLLATE C",
    not_nan="nullif({0}, CAST('NaN' AS DOUBLE))",
    longest_list=4,
    member="{0}[{1}]",
    seconds="extract(epoch FROM {0})",
    fence="",
)
_POSTGRES = Dialect(
    "postgres",
    double="CAST({0} AS DOUBLE PRECISION)",
    folded=r"""lower(normalize(btrim(CAST({0} AS TEXT), E' \t\n\r\u00a0\u3000')) COLLATE "C")""",
    translated="translate({0}, {1}, {2})",
    exact='CAST({0} AS TEXT) COLLATE "C"',
    not_nan="nullif({0}, CAST('NaN' AS DOUBLE PRECISION))",
    member="{0}[{1}]",
    seconds="extract(epoch FROM {0})",
    fence=" OFFSET 0",
)
_SQLITE = Dialect(
    "sqlite",
    double="CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS REAL) END",
    folded="lower(trim({0}, char(32, 9, 10, 13, 160, 12288)))",
    exact="CAST({0} AS TEXT) COLLATE BINARY",
    seconds="round((julianday({0}) - 2440587.5) * 86400000) / 1000",
    truth=None,
    greatest="max",
    least="min",
    fence=" LIMIT -1 OFFSET 0",
)
_MYSQL = Dialect(
    "mysql",
    double="CASE WHEN {0} REGEXP '^ *[-+]?[0-9]*[.]?[0-9]+([eE][-+]?[0-9]+)? *$' THEN CAST({0} AS DOUBLE) END",
    folded="CAST(lower(regexp_replace(CONVERT({0} USING utf8mb4), '^[[:space:]]+|[[:space:]]+$', '')) AS BINARY)",
    exact="CAST(CONVERT({0} USING utf8mb4) AS BINARY)",
    seconds="CAST(timestampdiff(MICROSECOND, '1970-01-01', {0}) AS DOUBLE) / 1e6",
    zoned_seconds="CAST(unix_timestamp({0}) AS DOUBLE)",
    truth=None,
)
_SPARK = Dialect(
    "spark",
    double="CAST({0} AS DOUBLE)",
    folded=r"lower(btrim(CAST({0} AS STRING), ' \t\n\r\u00a0\u3000'))",
    exact="CAST(CAST({0} AS STRING) AS BINARY)",
    not_nan="nanvl({0}, NULL)",
    member="element_at({0}, {1})",
    seconds="timestampdiff(MICROSECOND, TIMESTAMP_NTZ '1970-01-01', CAST({0} AS TIMESTAMP_NTZ)) / 1e6",
    zoned_seconds="unix_micros(CAST({0} AS TIMESTAMP)) / 1e6",
)
_CLICKHOUSE = Dialect(
    "clickhouse",
    double="toFloat64({0})",
    folded=r"lowerUTF8(normalizeUTF8NFC(replaceRegexpAll(toString({0}), '^[\\s\\pZ]+|[\\s\\pZ]+$', '')))",
    exact="toString({0})",
    not_nan="if(isNaN({0}), NULL, {0})",
    member="{0}[{1}]",
    seconds="toUnixTimestamp64Micro(toDateTime64({0}, 6, 'UTC')) / 1e6",
    most_bytes=260_000,  # max_query_size is 262,144, and the rest of the query counts too
)
_BIGQUERY = Dialect(
    "bigquery",
    double="CAST({0} AS FLOAT64)",
    folded="LOWER(NORMALIZE(TRIM(COLLATE(CAST({0} AS STRING), ''))))",
    exact="CAST(CAST({0} AS STRING) AS BYTES)",
    not_nan="IF(IS_NAN({0}), NULL, {0})",
    member="{0}[SAFE_ORDINAL({1})]",
    most_bytes=250_000,  # a view may have 256K
)
_SNOWFLAKE = Dialect(
    "snowflake",
    double="CAST({0} AS DOUBLE)",
    folded=r"LOWER(TRIM(COLLATE(CAST({0} AS VARCHAR), ''), ' \t\n\r\u00a0\u3000'))",
    exact="COLLATE(CAST({0} AS VARCHAR), '')",
    not_nan="NULLIF({0}, CAST('NaN' AS DOUBLE))",
    member="{0}[{2}]",
)
_TSQL = Dialect(
    "tsql",
    double="CAST({0} AS FLOAT)",
    folded="LOWER(TRIM(CONCAT(N' ', NCHAR(9), NCHAR(10), NCHAR(13), NCHAR(160), NCHAR(12288)) "
    "FROM CAST({0} AS NVARCHAR(MAX)) COLLATE Latin1_General_100_BIN2))",
    exact="CAST(CAST({0} AS NVARCHAR(MAX)) AS VARBINARY(MAX))",
    truth="{0} = 1",
    booleans=("CAST(0 AS BIT)", "CAST(1 AS BIT)"),
    ln="LOG",
    deepest_case=10,
)

_ALL = (_DUCKDB, _POSTGRES, _SQLITE, _MYSQL, _SPARK, _CLICKHOUSE, _BIGQUERY, _SNOWFLAKE, _TSQL)
DIALECTS = {dialect.name: dialect for dialect in (*_ALL, replace(_SPARK, name="databricks"))}
