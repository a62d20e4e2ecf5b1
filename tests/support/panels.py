"""Tables in which the same customer has many rows."""

import numpy as np
import pandas as pd


def panel(seed, customers=1000, months=12, label="coin", sizes_vary=False):
    """An age, a basket size with a little noise, and tenure. None of them says anything about the label `y`."""
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 2 * months, customers) if sizes_vary else np.full(customers, months)
    customer = np.repeat(np.arange(customers), sizes)
    month = np.concatenate([np.arange(size) for size in sizes])
    own, noise = random.normal(size=customers)[customer], random.logistic(size=len(month))
    labels = {"coin": own > 0, "leaning": 2 * own + noise > 0, "independent": noise > 0, "amount": own + 0.4 * noise}
    return pd.DataFrame(
        {
            "id": customer,
            "age": random.integers(18, 80, customers)[customer],
            "basket": random.normal(50, 15, customers)[customer] + random.normal(0, 0.5, len(month)),
            "tenure": random.integers(1, 60, customers)[customer] + month,
            "y": labels[label],
        }
    )


def load_complete_journey(con, folder):
    """`snapshots` has each household in each week, with what was known then and whether it stayed away for 56 days."""
    con.execute(f"""
        CREATE TABLE trips AS
            SELECT household_id AS household, transaction_timestamp::DATE AS day, sum(sales_value) AS amount,
                   count(*) AS items, min(store_id) AS store
            FROM '{folder}/transactions.parquet' GROUP BY household, day, basket_id;
        CREATE TABLE snapshots AS
            SELECT household, week, week - max(day) AS recency, week - min(day) AS tenure, count(*) AS trips,
                   round(sum(amount), 2) AS total, round(avg(amount), 4) AS basket, round(avg(items), 4) AS items,
                   count(DISTINCT store) AS stores, count(*) FILTER (day > week - 28) AS trips_28,
                   count(*) FILTER (day > week - 56) AS trips_56,
                   round(coalesce(sum(amount) FILTER (day > week - 28), 0), 2) AS total_28,
                   NOT EXISTS (FROM trips later WHERE later.household = trips.household
                               AND later.day > week AND later.day <= week + 56) AS y
            FROM trips JOIN (SELECT DATE '2017-03-01' + 7 * range::INTEGER AS week FROM range(36)) ON day <= week
            GROUP BY household, week""")
