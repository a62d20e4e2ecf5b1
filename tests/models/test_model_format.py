import copy

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from model_cases import assert_same_predictions
from stored_models import CASES, FOLDER, NOTES

from duckmine.encode.arrow import to_batch
from duckmine.models.format.layout import STORED
from duckmine.models.format.reading import ModelTable, read_models
from duckmine.models.format.writing import write_models
from duckmine.plan.sql import aliased
from duckmine.runtime.errors import UserError
from duckmine.text.options import FORMAT_1_WORDS


def predictions(con, model, rows="true"):
    query = f"SELECT prediction, probabilities FROM predict('noted', '{model}') WHERE {rows}"
    return con.sql(f"WITH noted AS ({NOTES.format(FOLDER)}) {query}").fetchall()


@pytest.mark.parametrize("name", CASES)
def test_a_stored_model_still_gives_its_predictions_from_any_storage(con, tmp_path, name):
    con.execute(f"ATTACH '{tmp_path}/old.duckdb' (STORAGE_VERSION 'v1.0.0')")
    con.execute(f"CREATE TABLE old.m AS FROM '{FOLDER}/{name}.parquet'; DETACH old; ATTACH '{tmp_path}/old.duckdb'")
    # pandas would lose the type of the date in the text model of format 1.
    con.register("frame", con.sql("FROM old.m").to_arrow_table() if name == "text" else con.sql("FROM old.m").df())
    # Linear models gave an unseen level the baseline's effect when those of format 1 were stored.
    rows = "color IS DISTINCT FROM 'teal'" if name.endswith(("regression", "median", "knn")) else "true"
    stored = f"'{FOLDER}/{name}_predictions.parquet' POSITIONAL JOIN '{FOLDER}/rows.parquet'"
    expected = con.sql(f"SELECT prediction, probabilities FROM {stored} WHERE {rows}").fetchall()
    for model in (f"{FOLDER}/{name}.parquet", "old.m", "frame"):
        assert_same_predictions(predictions(con, model, rows), expected)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("REPLACE (4 AS format_version)", "format_version 4, newer than the 3"),
        ("REPLACE (2 AS format_version)", "damaged"),
        ("REPLACE (NULL AS format_version)", "damaged"),
        ("REPLACE (numbers[2:] AS numbers)", "damaged"),
        ("REPLACE ([numbers[1] + 1e-9] || numbers[2:] AS numbers)", "damaged"),
        ("REPLACE (list_reverse(integers) AS integers)", "damaged"),
        ("REPLACE ([NULL] || texts[2:] AS texts)", "damaged"),
        ("REPLACE (NULL AS numbers)", "damaged"),
        ("REPLACE ('junk' AS integers)", "damaged"),
        ("REPLACE ('adaboost' AS method)", "damaged"),
        ("REPLACE ('{' AS layout)", "damaged"),
        ("REPLACE (list_reverse(classes) AS classes)", "damaged"),
        ("REPLACE (classes[:1] AS classes)", "damaged"),
        ("REPLACE ({z: features.z, x: features.x, flag: features.flag, color: features.color} AS features)", "damaged"),
        ("REPLACE ({x: 1} AS features)", "damaged"),
        ("EXCLUDE (checksum)", "not a model.*'checksum'"),
    ],
)
def test_an_edited_model_is_refused(con, edit, message):
    con.sql(f"CREATE TABLE m AS SELECT * {edit} FROM '{FOLDER}/naive_bayes.parquet'")
    for function in (f"predict('{FOLDER}/rows.parquet', 'm')", "model_summary('m')"):
        with pytest.raises(duckdb.Error, match=f"{function.partition('(')[0]}: .*{message}"):
            con.sql(f"FROM {function}").fetchall()


@pytest.mark.parametrize("name", CASES)
def test_arrays_that_do_not_fit_are_refused_even_under_a_right_checksum(con, name):
    stored = f"{FOLDER}/{name}.parquet"
    table = ModelTable(stored, con.sql(f"SELECT typeof(m) FROM '{stored}' m").fetchall()[0][0])
    rows = con.sql(f"SELECT {aliased(table.sent)} FROM '{stored}'").to_arrow_table()
    [model] = read_models(table, rows)
    for part in (lambda each: each.parameters, lambda each: each.preparation.arrays):
        for key, array in part(model).items():
            changes = [array[1:], array[None]] if array.size else []
            if key in ("sizes", "nodes") and not name.startswith("kmeans"):
                changes += [array + 10**9, array - 10**9]
            for change in changes if key != "cp_table" else changes[1:]:
                broken = copy.deepcopy(model)
                broken.preparation.preprocess.pop(FORMAT_1_WORDS, None)
                part(broken)[key] = np.ascontiguousarray(change)
                written = pa.table(
                    to_batch(write_models([broken], rows["target"][0].as_py(), table.prediction_type), STORED)
                )
                with pytest.raises(UserError, match="damaged"):
                    read_models(table, written.append_column("classes", rows["classes"]))


def test_added_columns_tell_models_apart(con):
    con.sql(f"CREATE TABLE m AS FROM read_parquet('{FOLDER}/*_regression.parquet', filename := true) LIMIT 0")
    for name in ("linear_regression", "regression_tree"):
        con.sql(f"INSERT INTO m SELECT *, '{name}' FROM '{FOLDER}/{name}.parquet'")
    found = con.sql("SELECT filename, value FROM model_summary('m') WHERE metric = 'rows'").fetchall()
    assert [name for name, _ in found] == ["linear_regression", "regression_tree"]


def test_codes_of_128_bits_are_still_found_after_parquet(con, tmp_path):
    con.sql("CREATE TABLE t AS SELECT (range % 3)::HUGEINT << 70 * (range % 2) code, code % 5 y FROM range(30)")
    con.sql("CREATE TABLE m AS FROM train('t', 'code', 'y', 'linear_regression', categorical := 'code')")
    con.sql(f"COPY m TO '{tmp_path}/m.parquet'")
    assert con.sql(f"SELECT max(abs(prediction - y)) FROM predict('t', '{tmp_path}/m.parquet')").fetchall()[0][0] < 1e-9
