"""Lists of people, businesses and payments whose true duplicates are known. `truth` marks one thing."""

import datetime
import random

import pyarrow as pa

SYLLABLES = [first + vowel + last for first in "bdfghklmnprstvw" for vowel in "aeiou" for last in ["", "l", "n", "r"]]


class Maker(random.Random):
    def words(self, count):
        return ["".join(self.choices(SYLLABLES, k=self.randint(2, 3))) for _ in range(count)]

    def skewed(self, values):
        return values[int(len(values) * self.random() ** 2.5)]

    def mistyped(self, text):
        place = self.randrange(len(text))
        letter = self.choice("0123456789" if text[place].isdigit() else "aeilnorst")
        return text[:place] + self.choice([letter, "", text[place] + letter]) + text[place + 1 :]

    def with_errors(self, row, features, rate):
        changed = {name: self.mistyped(row[name]) for name in features if self.random() < rate}
        return row | changed | {name: None for name in features if self.random() < rate / 3}

    def addresses(self):
        """A town decides its county, and has a few postcodes and streets."""
        counties = self.words(8)
        towns = [(name, self.choice(counties), self.randint(10_000, 99_000), self.words(20)) for name in self.words(30)]
        while True:
            town, county, postcode, streets = self.skewed(towns)
            street = f"{self.randint(1, 150)} {self.choice(streets)} {self.skewed(['street', 'road', 'lane'])}"
            yield {"street": street, "town": town, "county": county, "postcode": str(postcode + self.randrange(4))}


def as_table(rows):
    return pa.Table.from_pylist([{"id": number} | row for number, row in enumerate(rows)])


def people(homes, duplicates, seed=0, errors=0.15):
    """Families share a surname and an address. `duplicates` is the share of people who are entered again."""
    make = Maker(seed)
    first_names = make.words(300)
    surnames = make.words(1500)
    rows = []
    for _, address in zip(range(homes), make.addresses(), strict=False):
        surname = make.skewed(surnames)
        for first_name in sorted({make.skewed(first_names) for _ in range(make.choice([1, 1, 2, 2, 4]))}):
            born = datetime.date(1940, 1, 1) + datetime.timedelta(make.randrange(25_000))
            row = {"truth": len(rows), "first_name": first_name, "surname": surname, "born": str(born), **address}
            rows.append(row)
            while make.random() < duplicates:
                rows.append(make.with_errors(row, ["first_name", "surname", "born", "street", "postcode"], errors))
    return as_table(rows)


def businesses(count, duplicates, seed=0):
    """Some are branches of a chain, and some share an office. A third have no telephone."""
    make = Maker(seed)
    names = make.words(count)
    addresses = make.addresses()
    offices = [next(addresses) for _ in range(20)]
    rows = []
    for truth in range(count):
        trade = make.choice(["holdings", "foods", "motors", "services", "international"])
        name = f"{make.choice(names[:10])} stores" if make.random() < 0.1 else f"{names[truth]} {trade}"
        address = make.choice(offices) if make.random() < 0.1 else next(addresses)
        phone = f"0{make.randrange(10**9, 10**10)}" if make.random() < 0.67 else "n/a"
        row = {"truth": truth, "name": f"{name} limited", "phone": phone, **address}
        rows.append(row)
        while make.random() < duplicates:
            written = make.choice([name, f"{name} Ltd.", f"The {name}".upper()])
            rows.append(make.with_errors(row | {"name": written}, ["name", "street"], 0.15))
    return as_table(rows)


def payments(payees, duplicates, seed=0):
    """A third of the payees get the same amount every month. A duplicate may be a little later and a little larger."""
    make = Maker(seed)
    rows = []
    for payee in make.words(payees):
        is_regular = make.random() < 0.33
        usual = round(make.lognormvariate(5, 1.2), 2)
        day = make.randint(1, 28)
        for month in range(1, 13):
            paid = datetime.date(2025, month, day if is_regular else make.randint(1, 28))
            amount = usual if is_regular else round(usual * make.lognormvariate(0, 0.6), 2)
            row = {"truth": len(rows), "payee": f"{payee} ltd", "paid": paid, "amount": amount}
            rows.append(row)
            if make.random() < duplicates:
                later = paid + datetime.timedelta(make.choice([0, 0, 0, 1, 2]))
                rows.append(row | {"paid": later, "amount": round(amount * make.choice([1, 1, 1, 1.005]), 2)})
    return as_table(rows)
