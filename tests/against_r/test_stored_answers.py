"""The basic methods on the demo tables, against what R gives for them. answers.R makes the stored answers."""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose

CUSTOMERS = "'customers', ['age', 'income', 'visits', 'spend'], standardize := true"
SAMPLE = "'sample', ['ph', 'oxygen', 'chloride', 'phosphate'], standardize := true"
R_NAMES = {"wpgmc": "median", "ward_d": "ward.D", "ward": "ward.D2"}


@pytest.fixture(autouse=True)
def tables(con):
    con.execute("""
        CREATE VIEW customers AS FROM duckmine_demo('customers');
        CREATE TABLE ponds AS FROM duckmine_demo('ponds');
        CREATE TABLE complete_ponds AS FROM ponds WHERE COLUMNS(*) IS NOT NULL;
        CREATE TABLE sample AS FROM complete_ponds WHERE id <= 60""")


def answers(name):
    return f"read_csv('{Path(__file__).parent / 'answers' / name}.csv')"


def rows(con, sql):
    found = con.sql(sql).fetchall()
    assert found
    return found


@pytest.mark.parametrize(("name", "start"), [("kmeans_from_regions", "init := 'region'"), ("kmeans_best", "k := 4")])
def test_kmeans(con, name, start):
    clusters = f"SELECT count(*), sum(centroid_distance ^ 2) FROM kmeans({CUSTOMERS}, {start}) GROUP BY cluster"
    assert_allclose(sorted(rows(con, clusters)), sorted(rows(con, f"FROM {answers(name)}")), rtol=1e-10)


@pytest.mark.parametrize("linkage", ["single", "complete", "average", "mcquitty", "centroid", *R_NAMES])
def test_linkages(con, linkage):
    ours = f"SELECT height FROM hclust_tree({SAMPLE}, id := 'id', linkage := '{linkage}') WHERE size > 1 ORDER BY node"
    theirs = f"SELECT height FROM {answers('linkages')} WHERE method = '{R_NAMES.get(linkage, linkage)}' ORDER BY step"
    assert_allclose(rows(con, ours), rows(con, theirs), rtol=1e-10)


def test_local_outlier_factors(con):
    ours = rows(con, f"SELECT id, lof_score FROM lof_score({SAMPLE}, k := 5) ORDER BY id")
    assert_allclose(ours, rows(con, f"FROM {answers('lof')}"), rtol=1e-10)


def test_rules(con):
    con.execute("CREATE TABLE orders AS FROM duckmine_demo('orders')")
    ours = rows(
        con,
        """SELECT array_to_string(antecedent, '|'), consequent[1], count, confidence, lift
           FROM assoc_rules('orders', 'product', basket := 'order_id', min_support := 0.03, min_confidence := 0.6)
           ORDER BY ALL""",
    )
    theirs = rows(con, f"FROM {answers('rules')} ORDER BY ALL")
    assert [rule[:3] for rule in ours] == [rule[:3] for rule in theirs]
    assert_allclose([rule[3:] for rule in ours], [rule[3:] for rule in theirs], rtol=1e-12)


REGRESSIONS = {
    "linear": "'complete_ponds', '*', 'algae', 'linear_regression', exclude := 'id'",
    "stepwise": "'complete_ponds', '*', 'algae', 'linear_regression', options := {stepwise: true}, exclude := 'id'",
    "logistic": "'customers', ['age', 'income', 'visits', 'region'], 'churned', 'logistic_regression'",
}


@pytest.mark.parametrize("model", REGRESSIONS)
def test_regressions(con, model):
    con.execute(f"CREATE TABLE m AS FROM train({REGRESSIONS[model]})")
    ours = rows(con, "SELECT replace(term, '=', ''), estimate, std_error, p_value FROM coefficients('m')")
    theirs = rows(con, f"SELECT * EXCLUDE (model) FROM {answers('regressions')} WHERE model = '{model}'")
    assert [term[0] for term in ours] == [term[0].lower() for term in theirs]
    assert_allclose([term[1:] for term in ours], [term[1:] for term in theirs], rtol=1e-6)


TREES = {
    "regression": "'ponds', '*', 'algae', 'regression_tree', exclude := 'id'",
    "classification": "'customers', ['age', 'income', 'visits', 'spend'], 'region', 'classification_tree', {cp: 0.003}",
}


def test_a_regression_tree_with_missing_values(con):
    con.execute(f"CREATE TABLE m AS FROM train({TREES['regression']})")
    theirs = f"SELECT node, size, is_leaf FROM {answers('tree_nodes')} WHERE model = 'regression'"
    assert rows(con, "SELECT node, size, is_leaf FROM tree_nodes('m')") == rows(con, theirs)
    ours = rows(con, "SELECT id, prediction FROM predict('ponds', 'm') ORDER BY id")
    assert_allclose(ours, rows(con, f"FROM {answers('tree_predictions')}"), rtol=1e-12)


def test_a_classification_tree(con):
    con.execute(f"CREATE TABLE m AS FROM train({TREES['classification']})")
    depths = "SELECT floor(log2(node)), size, is_leaf FROM {} ORDER BY ALL"  # which child is the left one is arbitrary
    theirs = f"{answers('tree_nodes')} WHERE model = 'classification'"
    assert rows(con, depths.format("tree_nodes('m')")) == rows(con, depths.format(theirs))


def test_imputation_from_neighbours(con):
    readings = "ph, oxygen, chloride, orthophosphate, phosphate"
    ours = f"""
        SELECT id, {readings} FROM impute('ponds', {readings.split(", ")}, 'knn', k := 10)
        ANTI JOIN complete_ponds USING (id) ORDER BY id"""
    assert_allclose(rows(con, ours), rows(con, f"FROM {answers('imputation')}"), rtol=1e-10)
