"""A few rows, whose right answer anyone can see."""

import duckdb
import made_up_records
import pyarrow as pa
import pytest

AVENUE = "Northumberland Avenue, Springfield"
OTHERS = [("Peter Okafor", "3 Mill Lane"), ("Sue Park", "88 High Street"), ("Tom Reed", "5 Oak Close")]
HOLDINGS = [f"{name} Holdings Limited" for name in ("Apex", "Zeta", "Orion")]

# The rows, and for each the first row of its group.
CASES = {
    "a long address": ([("Li Wu", f"97 {AVENUE}"), ("Ana Paz", f"12 {AVENUE}")], [0, 1]),
    "a row with no name": ([("Ann Lee", AVENUE), ("Bob Chandler", AVENUE), (None, AVENUE)], [0, 1, 2]),
    "a family": ([("Ann Lee", "4 Elm St"), ("Bob Lee", "4 Elm St")], [0, 1]),
    "initials": ([("A. Lee", "4 Elm St"), ("B. Lee", "4 Elm St")], [0, 1]),
    "common words": ([(name, "1 King Street") for name in HOLDINGS], [0, 1, 2]),
    "namesakes": ([("John Smith", "14 Harbour Road"), ("John Smith", "9 Ash Way")], [0, 1]),
    "placeholders": ([("Smith", "n/a")] * 3, [0, 1, 2]),
    "nothing": ([(None, None), (None, None), ("", "-"), ("", "-")], [0, 1, 2, 3]),
    "accents": ([("José Muñoz", "4 Elm St"), ("Jose Munoz", "4 Elm St")], [0, 0]),
    "points": ([("IBM", "1 Orchard Rd"), ("I.B.M.", "1 Orchard Rd")], [0, 0]),
    "slips": ([("Maria Gonzalez", "14 Harbour Road"), ("maria gonzales", "14 Harbor Rd")], [0, 0]),
    "other scripts": ([("Иван Петров", "ул. Ленина 4"), ("ПЕТРОВ ИВАН", "ул Ленина, 4"), ("王伟", "北京")], [0, 0, 2]),
    "copies": ([("Ann Lee", "4 Elm St")] * 3, [0, 0, 0]),
}


def store(con, name, rows, columns=("name", "street")):
    values = {column: pa.array(each) for column, each in zip(columns, zip(*rows, strict=True), strict=True)}
    con.from_arrow(pa.table({"id": range(len(rows)), **values})).create(name)


def first_of_groups(con, options=""):
    call = f"near_duplicates('given', ['*'], exclude := 'id'{options})"
    first = "if(duplicate_group IS NULL, id, min(id) OVER (PARTITION BY duplicate_group))"
    return [row for (row,) in con.sql(f"SELECT {first} FROM {call} ORDER BY id").fetchall()]


def links(con, options="", select="id, match"):
    return con.sql(f"SELECT {select} FROM link_records('given', ['*'], 'id'{options}) ORDER BY id, match").fetchall()


@pytest.mark.parametrize("others", [[], OTHERS], ids=["alone", "among others"])
@pytest.mark.parametrize("case", CASES)
def test_groups_and_pairs(con, case, others):
    rows, expected = CASES[case]
    store(con, "given", rows + others)
    assert first_of_groups(con) == [*expected, *range(len(rows), len(rows + others))]
    assert links(con) == [
        (a, b) for a in range(len(rows)) for b in range(a + 1, len(rows)) if expected[a] == expected[b]
    ]


@pytest.mark.parametrize("threshold", [0.1, 0.5])
@pytest.mark.parametrize("bridge", [None, "Lee"])
def test_a_row_that_fits_two_people_does_not_join_them_in_a_long_list(con, bridge, threshold):
    listed = made_up_records.people(500, 0.2).to_pylist()
    rows = [(f"{row['first_name'] or ''} {row['surname'] or ''}", row["street"], row["town"]) for row in listed]
    names = ["Ann Lee", "Anne Lee", "Bob Lee", "Bob Lee", bridge]
    store(con, "given", [(name, "4 Elm St", "Leeds") for name in names] + rows, ["name", "street", "town"])
    assert first_of_groups(con, f", threshold := {threshold}")[:4] == [0, 0, 2, 2]


def test_regular_payments_are_no_duplicates(con):
    paid = [("Acme Ltd", f"2025-0{month}-03", 120.5) for month in range(1, 5)]
    store(con, "given", [*paid, ("ACME Limited", "2025-01-04", 120.55), ("Bolt plc", "2025-01-03", 77.0)], "abc")
    assert first_of_groups(con) == [0, 1, 2, 3, 0, 5]


AGREEMENTS = {
    "exact": [
        ("Straße", "STRASSE"),
        ("O'Neil", "oneil"),
        ("van Geel", "Vangeel"),
        ("(312) 555-0142", "3125550142"),
        ("02119", "2119.0"),
        ("$1,234.50", "1.234,5"),
        ("1980-03-24", "24 March 1980"),
        ("19800324", "Mar 24th, 1980"),
        ("1980-03-24 00:00:00", "24-Mar-80"),
        ("1980-03-24T15:30:00", "03/24/1980 3:30 PM"),
        ("1980-03-24", "24.3.1980"),
        ("1980-03-24", "Monday, March 24, 1980"),
        ("1980-03-25", "Tue 03/25/80"),
    ],
    "reordered": [("Lee, Ann", "Ann Lee")],
    "typo": [
        ("Jonathan", "Jonahtan"),
        ("4834804", "4884804"),
        ("1980-03-24", "1930-03-24"),
        ("1811-84-08", "1811-04-08"),
    ],
    "abbreviated": [
        ("J. Smith", "John Smith"),
        ("4 Mill Rd", "4 Mill Road"),
        ("IBM", "International Business Machines"),
    ],
    "cut short": [("Acme Tools", "Acme Tools Ltd")],
    "contained": [("Ann Lee", "Ann Marie Lee")],
    "similar": [("Stewart", "Stuart")],
    "initial": [("Jack", "John")],
    "day and month exchanged": [("1980-03-11", "1980-11-03")],
    "within an hour": [("2025-01-31 10:00", "2025-01-31 10:20")],
    "within 1 day": [("2025-01-31", "2025-02-01")],
    "within 1%": [("199.50", "200.25"), ("-199.50", "-200.25")],
    "different": [("Ann", "Bob"), ("120.5", "-877.25")],
    "missing": [("Ann", None), ("N/A", "N/A"), (" ", "?")],
}


@pytest.mark.parametrize(
    "agrees, first, second", [(name, *pair) for name, pairs in AGREEMENTS.items() for pair in pairs]
)
def test_reasons_say_how_each_feature_agrees(con, agrees, first, second):
    store(con, "given", [("Zoe Quill", "zq@example.com", value) for value in (first, second)], ["name", "mail", "x"])
    [(reasons,)] = links(con, ", threshold := 0.001", "reasons")
    assert [(each["feature"], each["agrees"]) for each in reasons] == [
        ("name", "exact"),
        ("mail", "exact"),
        ("x", agrees),
    ]
    weight = reasons[2]["weight"]
    assert weight == 0 if agrees == "missing" else (weight < 0) == (agrees in ("different", "initial"))


def test_swapped_names_agree(con):
    store(
        con, "given", [("Ann", "Parker", "4 Elm St"), ("Parker", "Ann", "4 Elm St"), ("Bob", "Reed", "9 Oak Rd")], "abc"
    )
    assert links(con, select="id, match, [each.agrees FOR each IN reasons]") == [
        (0, 1, ["swapped", "swapped", "exact"])
    ]


def test_a_rare_value_weighs_more(con):
    rows = [(f"given{number:03}x{number * 7}", "Smith", f"{number} Elm St") for number in range(100)]
    store(con, "given", [("Ann", "Smith", "Mill House"), ("Bob", "Quill", "The Lodge")] * 2 + rows, "abc")
    weights = dict(links(con, select="id, reasons[2].weight"))
    assert weights[0] < 1 and weights[1] > 5


@pytest.fixture
def two_lists(con):
    con.execute("""
        CREATE TABLE given AS FROM (VALUES
            (1, 'Ann Lee', 2119, DATE '1980-03-04', 'n'), (2, 'Bob Chandler', 4881, DATE '1975-05-21', 'n'),
            (3, 'Sue Park', 3000, DATE '1990-01-02', 's'), (4, 'Ann Lee', 2119, DATE '1980-03-04', 'e')
        ) v(id, name, postcode, born, region);
        CREATE TABLE known AS FROM (VALUES
            ('b', '05/21/1975', 'CHANDLER, BOB', '04881', 'n'), ('a', '03/04/1980', 'Ann Lee', '02119', 'n'),
            ('c', '03/04/1980', 'Anne Lee', '02119', 's'), ('d', '12/30/1961', 'Tom Reed', 'n/a', 's')
        ) v(id, born, name, postcode, region)""")


@pytest.mark.parametrize(
    "options, expected",
    [
        ("exclude := 'region'", [(1, "a"), (1, "c"), (2, "b"), (4, "a"), (4, "c")]),
        ("exclude := 'region', one_to_one := true", [(1, "a"), (2, "b"), (4, "c")]),
        ("by := 'region'", [(1, "a"), (2, "b")]),
    ],
)
def test_a_reference_whose_types_differ(con, two_lists, options, expected):
    assert links(con, f", reference := 'known', {options}") == expected
    assert links(con, f", reference := 'known', {options}", "reasons[2].agrees, reasons[3].agrees")[0] == ("exact",) * 2


@pytest.mark.parametrize("yes, no", [("' Yes'", "'NO'"), ("'Y'", "'n'"), ("1", "0"), ("1.0", "0.0")])
@pytest.mark.parametrize("source, reference", [("given", "known"), ("known", "given")])
def test_a_boolean_agrees_with_other_words_for_it(con, two_lists, yes, no, source, reference):
    con.execute(f"""
        CREATE OR REPLACE TABLE given AS SELECT * EXCLUDE region, id = 1 AS active FROM given WHERE id < 4;
        CREATE OR REPLACE TABLE known AS SELECT *, if(id = 'a', {yes}, {no}) AS active FROM known WHERE id != 'c'""")
    call = f"link_records('{source}', ['active', 'name', 'born'], 'id', '{reference}')"
    assert con.sql(f"SELECT reasons[1].agrees FROM {call}").fetchall() == [("exact",)] * 2


def test_a_surname_true_is_no_boolean(con):
    store(con, "given", [("Ann", "True", "4 Elm St"), ("Bob", "Reed", "9 Oak Rd")], "abc")
    store(con, "known", [("Ann", "Y", "4 Elm St")], "abc")
    assert links(con, ", reference := 'known', threshold := 0.001", "reasons[2].agrees")[0] == ("different",)


@pytest.mark.parametrize("source, reference", [("given", "known"), ("known", "given")])
def test_dates_against_counts_of_days_are_refused(con, two_lists, source, reference):
    con.execute("ALTER TABLE given ALTER born TYPE BIGINT USING born - DATE '1899-12-30'")
    with pytest.raises(duckdb.Error, match="'born' has dates in one table and numbers in the other"):
        con.sql(f"FROM link_records('{source}', ['name', 'born'], 'id', '{reference}')").fetchall()


def test_a_reference_must_have_the_features(con, two_lists):
    con.execute("ALTER TABLE known DROP born")
    with pytest.raises(duckdb.Error, match="features names the column 'born', which 'known' lacks"):
        links(con, ", reference := 'known'")


def test_one_row_finds_its_match_in_a_long_reference(con):
    con.from_arrow(made_up_records.people(40_000, 0).drop_columns("truth")).create("known")
    con.execute("CREATE TABLE given AS SELECT * REPLACE (surname || 'e' AS surname) FROM known WHERE id = 777")
    assert links(con, ", reference := 'known'") == [(777, 777)]


def test_one_to_one_in_one_list_pairs_copies_off(con):
    store(con, "given", [("Ann Lee", "4 Elm St")] * 5 + OTHERS)
    assert links(con, ", one_to_one := true") == [(0, 1), (2, 3)]


def test_one_feature_can_be_linked(con):
    store(con, "given", [(name,) for name in [*HOLDINGS, "Bolt & Sons Joinery"]], ["name"])
    store(
        con,
        "known",
        [(name,) for name in ["ZETA HOLDINGS LTD", "Bolt and Sons Joinery", "Vega Holdings Limited"]],
        ["name"],
    )
    assert links(con, ", reference := 'known'") == [(1, 0), (3, 1)]


def test_groups_are_numbered_by_size_and_the_threshold_is_a_probability(con):
    store(
        con, "given", [("Ann Lee", "4 Elm St"), ("A. Lee", "4 Elm Street")] + [("Bob Quill", "9 Ash Way")] * 3 + OTHERS
    )
    call = "SELECT duplicate_group, similarity FROM near_duplicates('given', ['name', 'street'], {})"
    groups, similarities = zip(*con.sql(call.format(0.5)).fetchall(), strict=True)
    assert groups == (2, 2, 1, 1, 1, None, None, None)
    assert links(con, select="probability")[0] == (similarities[0],)
    assert con.sql(call.format(similarities[0] + 1e-6)).fetchall()[:2] == [(None, None)] * 2


def test_a_wide_table(con):
    columns = ", ".join(f"md5((range // 2 * 1000 + {number})::VARCHAR)[:5] AS c{number}" for number in range(500))
    con.execute(f"CREATE TABLE wide AS SELECT range AS id, {columns} FROM range(20)")
    found = con.sql("SELECT list(id ORDER BY id) FROM near_duplicates('wide', ['*'], 0.9) GROUP BY duplicate_group")
    assert sorted(found.fetchall()) == [([first, first + 1],) for first in range(0, 20, 2)]
