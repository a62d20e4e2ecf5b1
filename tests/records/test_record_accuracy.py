"""On lists whose true duplicates are known."""

import duckdb
import made_up_records
import pytest

import duckmine

LISTS = {
    "people": lambda duplicates: made_up_records.people(2000, duplicates),
    "people with no date of birth": lambda duplicates: made_up_records.people(2000, duplicates).drop_columns("born"),
    "businesses": lambda duplicates: made_up_records.businesses(3000, duplicates),
    "payments": lambda duplicates: made_up_records.payments(300, duplicates),
}


def one(con, query):
    return con.sql(query).fetchall()[0]


def judge_links(con, source, reference=None, options=""):
    """Stores the pairs as `links`, with `is_right`. Returns their precision and recall."""
    options += f", reference := '{reference}'" if reference else ""
    con.execute(f"""
        CREATE OR REPLACE TABLE links AS SELECT probability, a.truth = b.truth AS is_right
        FROM link_records('{source}', ['*'], 'id', exclude := 'truth'{options})
        JOIN {source} a USING (id) JOIN {reference or source} b ON b.id = match""")
    pairs = f"{source} a JOIN {reference or source} b USING (truth) WHERE {'true' if reference else 'a.id < b.id'}"
    return one(con, f"SELECT avg(is_right::INT), sum(is_right::INT) / (SELECT count(*) FROM {pairs}) FROM links")


def judge_groups(con, source):
    con.execute(f"CREATE TABLE grouped AS FROM near_duplicates('{source}', ['*'], exclude := ['id', 'truth'])")
    found, right, true = (
        one(con, f"SELECT count(*) FROM grouped a JOIN grouped b USING ({keys}) WHERE a.id < b.id")[0]
        for keys in ("duplicate_group", "duplicate_group, truth", "truth")
    )
    return right / found, right / true


def f1(precision, recall):
    return 2 * precision * recall / (precision + recall)


def assert_calibrated(con):
    near = "SELECT count(*), avg(is_right::INT) FROM links WHERE probability BETWEEN 0.8 AND 0.96"
    count, share = one(con, near)
    assert count >= 50 and 0.82 <= share <= 0.97


@pytest.mark.parametrize("kind", LISTS)
def test_duplicates_are_found_and_relatives_are_not(con, kind):
    con.from_arrow(LISTS[kind](0.15)).create("listed")
    for precision, recall in judge_links(con, "listed"), judge_groups(con, "listed"):
        assert precision >= 0.94 and recall >= 0.88


@pytest.mark.parametrize("kind", LISTS)
def test_a_list_with_no_duplicates_gives_next_to_none(con, kind):
    con.from_arrow(LISTS[kind](0)).create("listed")
    call = "near_duplicates('listed', ['*'], exclude := ['id', 'truth'])"
    assert one(con, f"SELECT avg((duplicate_group IS NOT NULL)::INT) FROM {call}")[0] <= 0.005


def test_branches_with_nearly_one_name_are_no_duplicates(con):
    make = made_up_records.Maker(0)
    addresses = make.addresses()
    rows = []
    for name in map(" ".join, zip(make.words(3000), make.words(3000), strict=True)):
        address = next(addresses)
        for branch in make.sample(["", "east", "annex", "campus"], 2 if make.random() < 0.1 else 1):
            street = next(addresses)["street"]
            rows.append(address | {"name": f"{name} clinic {branch}", "street": street})
    con.from_arrow(made_up_records.as_table(rows)).create("listed")
    assert one(con, "SELECT count(*) FROM link_records('listed', ['*'], 'id')")[0] <= 10


@pytest.mark.parametrize("shared_rows", [0, 1000])
def test_two_long_lists_are_linked_by_a_name_alone(con, shared_rows):
    con.from_arrow(made_up_records.businesses(5000, 0)).create("listed")
    con.execute("CREATE TABLE names AS SELECT id, truth, name FROM listed WHERE name NOT LIKE '% stores %'")
    con.execute("CREATE TABLE known AS FROM names WHERE id < 3500")
    con.execute(f"CREATE TABLE given AS FROM names WHERE id >= 3500 - {shared_rows}")
    precision, recall = judge_links(con, "given", "known")
    if shared_rows:
        assert precision >= 0.97 and recall >= 0.97
    else:
        assert one(con, "SELECT count(*) FROM links")[0] <= 10


def test_descriptions_do_not_make_namesakes_of_one_business(con):
    make = made_up_records.Maker(0)
    words = make.words(3000)
    rows = []
    for row in made_up_records.businesses(400, 0).select(["truth", "name", "town", "postcode"]).to_pylist():
        for _ in range(0 if "stores" in row["name"] else make.randint(1, 6)):
            usual_goods = words[row["truth"] :][: make.randint(9, 14)]
            goods = usual_goods if make.random() < 0.5 else make.choices(words, k=12)
            rows.append(row | {"goods": " ".join(goods), "remarks": " ".join(make.choices(words, k=12))})
    con.from_arrow(made_up_records.as_table(rows)).create("listed")
    precision, recall = judge_links(con, "listed")
    assert precision >= 0.97 and recall >= 0.95


def test_a_few_namesakes_born_decades_apart_are_not_linked(con):
    con.from_arrow(made_up_records.people(3000, 0)).create("listed")
    con.execute("""
        CREATE TABLE known AS SELECT id, truth, first_name, surname, born::DATE AS born, town FROM listed;
        CREATE TABLE given AS FROM known WHERE id % 100 > 0
        UNION ALL SELECT * REPLACE (-1 AS truth, born + (9000 + id)::INT AS born) FROM known WHERE id % 100 = 0""")
    precision, recall = judge_links(con, "given", "known")
    assert precision >= 0.998 and recall >= 0.99


def test_a_few_duplicates_are_found_in_a_long_list(con):
    con.from_arrow(made_up_records.people(8000, 0.002)).create("listed")
    precision, recall = judge_links(con, "listed")
    assert precision >= 0.9 and recall >= 0.85


def test_probabilities_are_calibrated(con):
    con.from_arrow(made_up_records.people(4000, 0.4, errors=0.4).drop_columns("born")).create("listed")
    judge_links(con, "listed", options=", threshold := 0.1")
    assert_calibrated(con)


def test_one_to_one_pairs_payments_that_alone_are_in_doubt(con):
    con.from_arrow(made_up_records.payments(300, 0)).create("sent")
    con.execute("""
        CREATE TABLE received AS
        SELECT id, truth, upper(payee[:6]) AS payee, paid + (1 + hash(id) % 3)::INT AS paid,
               round(amount * (1 - hash(id, 1) % 3 / 100), 2) AS amount
        FROM sent""")
    assert f1(*judge_links(con, "sent", "received", ", one_to_one := true")) >= 0.99


def test_common_values_neither_join_rows_nor_make_work(con, monkeypatch):
    from duckmine.kernels.records import learning

    counts, candidate_pairs = [], learning.candidate_pairs
    monkeypatch.setattr(
        learning, "candidate_pairs", lambda *given: counts.append(len(pairs := candidate_pairs(*given))) or pairs
    )
    con.execute("""
        CREATE TABLE smiths AS
        SELECT range AS id, if(id % 4 = 0, NULL, md5(id::VARCHAR)[:8]) AS given, 'Smith' AS surname,
               ['n/a', '000 000', 'ask Jim'][1 + id % 3] AS phone
        FROM range(40_000)""")
    assert one(con, "SELECT count(*) FROM link_records('smiths', ['*'], 'id')") == (0,)
    assert counts[0] < 20 * 40_000


def test_one_thing_in_very_many_forms_is_one_group(con):
    make = made_up_records.Maker(0)
    others = made_up_records.people(1000, 0.1).to_pylist()
    features = ["first_name", "surname", "born", "street", "town"]
    forms = [others[0] | {name: make.mistyped(others[0][name])} for name in make.choices(features, k=400)]
    con.from_arrow(made_up_records.as_table(others + forms * 3)).create("listed")
    first = "FROM near_duplicates('listed', ['*'], exclude := ['id', 'truth']) WHERE duplicate_group = 1"
    size, is_pure = one(con, f"SELECT count(*), bool_and(truth = 0) {first}")
    assert size >= 1190 and is_pure


@pytest.mark.slow
def test_row_order_and_threads_change_nothing(con):
    con.from_arrow(made_up_records.people(3000, 0.3, errors=0.3)).create("listed")
    con.execute("CREATE TABLE shuffled AS FROM listed ORDER BY hash(id)")
    calls = [
        "FROM link_records('{}', ['*'], 'id', exclude := 'truth', threshold := 0.05) ORDER BY id, match",
        "FROM link_records('{0}', ['*'], 'id', exclude := 'truth', reference := '{0}', one_to_one := true) ORDER BY id",
        "FROM near_duplicates('{}', ['*'], exclude := ['id', 'truth']) ORDER BY id",
    ]
    for call in calls:
        con.execute("SET threads = 1")
        expected = con.sql(call.format("listed")).fetchall()
        con.execute("SET threads = 4")
        assert con.sql(call.format("shuffled")).fetchall() == expected


def test_too_many_pairs_are_refused_and_their_group_is_not():
    with duckmine.connect(config={"memory_limit": "500MB"}) as con:
        con.execute(
            "CREATE TABLE copies AS SELECT range AS id, 'Ann Lee' AS name, '4 Elm St' AS street FROM range(50_000)"
        )
        with pytest.raises(duckdb.Error, match=r"pairs would need .* use near_duplicates"):
            one(con, "FROM link_records('copies', ['name', 'street'], 'id')")
        assert one(con, "SELECT count(duplicate_group) FROM near_duplicates('copies', ['name', 'street'])") == (50_000,)


@pytest.mark.slow
def test_historical_figures(con, shared):
    shared("data/linking/figures.parquet")
    for precision, recall in judge_links(con, "figures"), judge_groups(con, "figures"):
        assert precision >= 0.95 and f1(precision, recall) >= 0.95
    assert_calibrated(con)


def test_febrl(con, shared):
    shared("data/linking/febrl4a.parquet", "data/linking/febrl4b.parquet", "data/people.parquet")
    assert f1(*judge_links(con, "febrl4a", "febrl4b")) >= 0.995
    assert one(con, "SELECT count(*) FROM link_records('febrl4a', ['*'], 'id', exclude := 'truth')") == (0,)
    con.execute("ALTER TABLE people RENAME person TO truth")
    assert f1(*judge_groups(con, "people")) >= 0.99
