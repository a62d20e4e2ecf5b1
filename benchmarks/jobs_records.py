"""Record linkage, beside Splink with blocking rules and comparisons that were written for these very columns."""

import logging

import numpy as np
import pyarrow as pa

from benchmarks.harness import Race, job
from benchmarks.jobs_people import zipf

FEATURES = ["first_name", "surname", "born", "town", "postcode", "gender", "job"]
BLOCKING_RULES = [
    ("first_name", "surname"),
    ("surname", "born"),
    ("first_name", "born"),
    ("postcode", "first_name"),
    ("postcode", "surname"),
    ("postcode", "born"),
    ("born", "town"),
    ("substr(postcode, 1, 3)", "born"),
    ("surname", "town", "job"),
    ("substr(first_name, 1, 2)", "substr(surname, 1, 2)", "substr(born, 1, 4)", "town"),
]


def load_people(con, count):
    """The table `people`, with `person` as the truth. Each has about two rows, with values mistyped, lost or wrong."""
    random = np.random.default_rng(0)
    syllables = np.array([a + b + c for a in "bcdfghjklmnprstvw" for b in "aeiouy" for c in ["", *"lnrstd"]])
    persons = count // 2

    def words(kinds):
        return np.array(["".join(random.choice(syllables, size)) for size in random.integers(2, 4, kinds)])

    first_name = zipf(random, 3000, persons)
    town = zipf(random, 2000, persons)
    truths = {
        "first_name": words(3000)[first_name],
        "surname": words(50_000)[zipf(random, 50_000, persons, 0.8)],
        "born": (np.datetime64("1935-01-01") + random.integers(70 * 365, size=persons)).astype(str),
        "town": words(2000)[town],
        "postcode": np.strings.add(
            syllables[town % 700], (1000 + town + random.integers(3000, size=persons)).astype(str)
        ),
        "gender": np.where(first_name % 2, "female", "male"),
        "job": words(300)[zipf(random, 300, persons)],
    }
    person = random.integers(persons, size=count)
    columns = {"id": np.arange(count), "person": person}
    for name, truth in truths.items():
        values = truth[np.where(random.random(count) < 0.04, random.integers(persons, size=count), person)].tolist()
        for row in np.flatnonzero(random.random(count) < 0.1 * (name != "gender")):
            text = values[row]
            place = row % len(text)
            other = str(row % 7) if text[place].isdigit() else chr(97 + row % 23)
            values[row] = text if text[place] == "-" else text[:place] + other + text[place + 1 :]
        columns[name] = pa.array(values, mask=random.random(count) < 0.08)
    con.from_arrow(pa.table(columns)).create("people")


def splink_pairs(con):
    """The steps of Splink's own guide. It works in the same database, so nothing is fetched."""
    import splink.comparison_library as compare
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    database = DuckDBAPI(con)
    settings = SettingsCreator(
        link_type="dedupe_only",
        unique_id_column_name="id",
        blocking_rules_to_generate_predictions=[block_on(*rule) for rule in BLOCKING_RULES],
        comparisons=[
            compare.NameComparison("first_name"),
            compare.NameComparison("surname"),
            compare.DateOfBirthComparison("born", input_is_string=True),
            compare.LevenshteinAtThresholds("postcode", [1, 2]),
            compare.LevenshteinAtThresholds("town", 1).configure(term_frequency_adjustments=True),
            compare.ExactMatch("job").configure(term_frequency_adjustments=True),
        ],
        retain_matching_columns=False,
    )
    linker = Linker(database.register("people"), settings, log_level=logging.ERROR)
    sure_rules = [block_on("first_name", "surname", "born"), block_on("postcode", "born")]
    linker.training.estimate_probability_two_random_records_match(sure_rules, recall=0.6)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6)
    linker.training.estimate_parameters_using_expectation_maximisation(block_on("first_name", "surname"))
    linker.training.estimate_parameters_using_expectation_maximisation(block_on("born", "town"))
    return linker, linker.inference.predict(threshold_match_probability=0.5)


def taken_from(linker, result, columns):
    table = result.as_duckdbpyrelation().select(columns).to_arrow_table()
    linker.table_management.delete_tables_created_by_splink_from_db()
    return table


def splink_links(con):
    return taken_from(*splink_pairs(con), "id_l AS id, id_r AS match, match_probability AS probability")


def splink_groups(con):
    linker, pairs = splink_pairs(con)
    groups = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, 0.9)
    return taken_from(linker, groups, "id, cluster_id AS duplicate_group")


def pair_count(con, rows, *keys):
    groups = f"SELECT count(*) AS n FROM {rows} GROUP BY {', '.join(keys)}"
    return con.sql(f"SELECT sum(n * (n - 1) // 2) FROM ({groups})").fetchall()[0][0]


def f1_of_links(con, table):
    right = f"FROM {table} JOIN people a USING (id) JOIN people b ON b.id = match AND a.person = b.person"
    return 2 * con.sql(right).shape[0] / (con.table(table).shape[0] + pair_count(con, "people", "person"))


def f1_of_groups(con, table):
    rows = f"{table} JOIN people USING (id) WHERE duplicate_group IS NOT NULL"
    right = pair_count(con, rows, "duplicate_group", "person")
    return 2 * right / (pair_count(con, rows, "duplicate_group") + pair_count(con, "people", "person"))


def linking_race(con):
    """The answers count as the same if ours has at least Splink's F1."""
    return Race(
        f"SELECT id, match, probability FROM link_records('people', {FEATURES}, 'id')",
        {"Splink": lambda: splink_links(con)},
        lambda _: f1_of_links(con, "ours") >= f1_of_links(con, "theirs"),
    )


def grouping(con, count):
    load_people(con, count)
    return Race(
        f"SELECT id, duplicate_group, similarity FROM near_duplicates('people', {FEATURES})",
        {"Splink": lambda: splink_groups(con)},
        lambda _: f1_of_groups(con, "ours") >= f1_of_groups(con, "theirs"),
    )


@job("link_records, 25k people", target=2)
def link_few(con):
    load_people(con, 25_000)
    return linking_race(con)


@job("link_records, 1M people", target=2)
def link_many(con):
    load_people(con, 1_000_000)
    return linking_race(con)


@job("near_duplicates, 25k people", target=2)
def group_few(con):
    return grouping(con, 25_000)


@job("near_duplicates, 1M people", target=2)
def group_many(con):
    return grouping(con, 1_000_000)
