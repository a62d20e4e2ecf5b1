"""What the manual and the examples say about their results is true.

Each claim is a piece of a page's text, with a query that checks it once the page has made its tables.
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
HITS = "(SELECT hit_rate FROM recommendation_metrics('{}', 'later', 'product', 'customer_id', top := 3))"

CLAIMS = {
    "README.md": {
        "│   171 │   0.75 │ visits is 1 │": """
            SELECT (id, visits, probabilities['true'].round(2)) = (171, 1, 0.75)
            FROM predict('members', 'churn') ORDER BY probabilities['true'].round(2) DESC, id LIMIT 1""",
    },
    "docs/models.md": {
        "26% of these customers leave, and their probabilities would average 0.40": """
            WITH m AS (FROM train('customers', '*', 'churned', 'logistic_regression', {balance: true}, exclude := 'id'))
            SELECT round(avg(churned::INTEGER), 2) = 0.26 AND round(avg(probabilities['true']), 2) = 0.4
            FROM predict('customers', 'm')""",
    },
    "examples/fraud_study.sql": {
        "Fraudulent prices lie much further from the usual one": """
            SELECT median(boxplot_score) FILTER (inspection = 'fraud')
                   > 3 * median(boxplot_score) FILTER (inspection = 'ok')
            FROM scored""",
    },
    "examples/market_baskets.sql": {
        "nearly 5,000 orders": "SELECT count(DISTINCT order_id) BETWEEN 4600 AND 4999 FROM orders",
        "four errands: breakfast, a pasta dinner, snacks and baking": """
            SELECT list(DISTINCT consequent[1]) @> ['jam', 'pasta', 'crisps', 'flour'] FROM rules WHERE lift > 3""",
    },
    "examples/model_life.sql": {
        "loses most when visits are shuffled": """
            SELECT arg_max(feature, importance) = 'visits' FROM importance('churn', reference := 'testing')""",
        "Today's customers are like those": "SELECT NOT bool_or(drifted) FROM drift('current_customers', 'churn')",
        "All three are flagged": """
            SELECT list(feature ORDER BY feature) = ['income', 'region', 'visits']
            FROM drift('next_month', 'churn') WHERE drifted""",
    },
    "examples/personal_offers.sql": {
        "they do about as well as the best sellers": (
            f"SELECT abs({HITS.format('personal')} / {HITS.format('best_sellers')} - 1) < 0.1"
        ),
    },
    "examples/regression_study.sql": {
        "predict the other 140": "SELECT count(*) = 140 FROM waiting",
        "Slow water has the most algae, and varies the most": """
            SELECT arg_max(flow, median) = 'slow' AND arg_max(flow, q3 - q1) = 'slow'
            FROM box_stats('counted', 'algae', by := 'flow')""",
        "The two kinds of phosphate nearly repeat": "SELECT corr(phosphate, orthophosphate) > 0.95 FROM counted",
        "flow matters only once there is enough phosphate": """
            SELECT bool_and(condition LIKE '%phosphate%') FILTER (parent = 1) AND bool_or(condition LIKE 'flow%')
            FROM tree_nodes('tree')""",
        "every waiting sample gets an answer": "SELECT count(prediction) = 140 FROM predicted",
    },
    "examples/segmentation.sql": {
        "Both measures point to four": "SELECT arg_max(k, silhouette) = 4 AND max(k) FILTER (best) = 4 FROM choices",
        "Few customers here are on a border": """
            SELECT avg((silhouette < 0.2)::INTEGER) < 0.05
            FROM silhouette('segments', ['age', 'income', 'visits'], 'cluster', standardize := true)""",
        "The young customers who seldom visit": """
            SELECT arg_max(cluster, churn) = arg_min(cluster, age)
            FROM (SELECT cluster, avg(churned::INTEGER) AS churn, avg(age) AS age FROM segments GROUP BY cluster)""",
        "its churn costs about as much as that of the smaller segment 4": """
            SELECT sum(spend) FILTER (cluster = 2) / sum(spend) FILTER (cluster = 4) BETWEEN 0.8 AND 1.25
            FROM segments WHERE churned""",
    },
}


@pytest.mark.parametrize("page", CLAIMS)
def test_the_claims_of_a_page_hold(con, page):
    text = (ROOT / page).read_text("utf-8")
    script = "".join(re.findall(r"^```sql\n(.*?)^```", text, re.M | re.S)) if page.endswith(".md") else text
    for statement in con.extract_statements(script):
        if statement.type.name == "CREATE":
            con.execute(statement)
    assert [claim for claim in CLAIMS[page] if claim not in text] == []
    assert [claim for claim, query in CLAIMS[page].items() if con.sql(query).fetchall() != [(True,)]] == []
