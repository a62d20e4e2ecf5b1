"""The survey's data, which is awkward on purpose."""

import numpy as np
import pyarrow as pa

import duckmine

ROWS = 400_000
WIDE_ROWS = 4_000
WIDTHS = (20, 200, 2_000)
SYLLABLES = ["ka", "ri", "mo", "ing", "es", "ü", "жи", "ло", "é", "東", "st", "an"]
COMMON_WORDS = ["the", "not", "good", "bad", "very", "Great!", "isn't"]


def awkward_rows(random):
    """Skewed, tied, sorted and non-ASCII columns, in which a tenth of the rows are copies."""
    skewed, normal = random.lognormal(size=ROWS), random.normal(size=ROWS)
    tied, kind = random.poisson(2, ROWS), random.zipf(1.5, ROWS) % 30
    signal = np.log(skewed) + normal * (kind % 2) + tied / 3
    y = signal + random.normal(size=ROWS)
    words = pa.array(COMMON_WORDS + ["".join(random.choice(SYLLABLES, 2 + i % 4)) for i in range(30_000)])

    def lists(values, lengths):
        return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), values(lengths.sum()))

    columns = {
        "skewed": skewed,
        "normal": normal,
        "tied": tied,
        "sorted": np.sort(random.exponential(size=ROWS)),
        "flag": y > 1.5,
        "grade": kind % 4,
        "odd": tied % 2 == 1,
        "gappy": pa.array(signal, mask=random.random(ROWS) < 0.05),
        "kind": words.take(kind + 100),
        "words": lists(lambda n: words.take((random.zipf(1.15, n) - 1) % len(words)), random.geometric(0.07, ROWS)),
        "items": lists(lambda n: words.take(random.zipf(1.2, n) % 2_000), random.integers(1, 7, ROWS)),
        "y": y,
        "guess": signal.round(3),
        "chance": 1 / (1 + np.exp(-signal.round(3))),
        "label": words.take(np.digitize(y, [0, 1.5]) + 50),
    }
    original = np.maximum.accumulate(np.where(random.random(ROWS) < 0.1, 0, np.arange(ROWS)))
    return pa.table(columns).take(original).append_column("id", pa.array(np.arange(ROWS)))


def wide_rows(rows, width, random):
    """Those rows with `width` numbers that share six factors: as `x0` and so on, and as the list `vector`.

    Every eighth column holds integers, and has a category of two levels beside it: `c0`, `c8` and so on.
    """
    factors = np.column_stack([rows["guess"], random.normal(size=(len(rows), 5))])
    values = factors @ random.normal(size=(6, width)) + random.normal(size=(len(rows), width))
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns |= {f"x{number}": column for number, column in enumerate(values.T)}
    for number in range(0, width, 8):
        columns[f"x{number}"] = values[:, number].round().astype(np.int32)
        columns[f"c{number}"] = np.where(values[:, number] > 0, "high", "low")
    return pa.table(columns | {"vector": pa.FixedSizeListArray.from_arrays(values.ravel(), width)})


def store_tables(database):
    """Makes `awkward`, and `wide_200` and so on."""
    random = np.random.default_rng(0)
    rows = awkward_rows(random)
    tables = {"awkward": rows} | {f"wide_{width}": wide_rows(rows[:WIDE_ROWS], width, random) for width in WIDTHS}
    with duckmine.connect(database) as con:
        con.execute("SET force_compression = 'uncompressed'")  # so that a scan costs as little as in memory
        for name, table in tables.items():
            con.register("made", table)
            con.execute(f"CREATE TABLE {name} AS SELECT *, array_to_string(words, ' ') AS body FROM made")
