"""The variants of an experiment: which is the control, and whether each has its share of the units."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from duckmine.plan.matching import fold, own_reading
from duckmine.plan.schema import Column, shown
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

_MOST_VARIANTS = 1000
_MOST_LISTED = 6
# A variant called 'control' is the control even beside one called 'A'.
_PLAIN_CONTROLS = {"control": 2, "false": 1, "0": 1, "a": 1}


@dataclass
class Variants:
    """The values of the `column` as text, in their own order."""

    column: Column
    names: list[str]

    def check(self) -> None:
        name = self.column.name
        if len(self.names) == 1:
            raise UserError(f"column {name!r} in variant has only the value {self._listed}; a test needs two variants")
        if len(self.names) > _MOST_VARIANTS:
            raise UserError(f"column {name!r} in variant has over {_MOST_VARIANTS:,} values; name that of the variants")
        spellings: dict[str, str] = {}
        for variant in self.names:
            if (other := spellings.setdefault(fold(variant), variant)) != variant:
                raise UserError(
                    f"column {name!r} in variant spells one variant in two ways, {shown(other)} and {shown(variant)}; "
                    f"make them one, as with lower(trim({self.column.sql}))"
                )

    @cached_property
    def _listed(self) -> str:
        return ", ".join(map(shown, self.names[:_MOST_LISTED])) + ", ..." * (len(self.names) > _MOST_LISTED)

    def _place_of(self, name: str) -> int | None:
        """The variant that is written so, or else reads the same."""
        if name in self.names:
            return self.names.index(name)
        reading = own_reading(self.column)
        wanted = reading.value(name)
        same = (place for place, each in enumerate(self.names) if reading.value(each) == wanted)
        return None if wanted is None else next(same, None)

    def claims(self, control: str | None) -> np.ndarray:
        """For each variant, above 0 if it may be the control. In each experiment the highest one is."""
        if control is None:
            zero = self._place_of("0")
            claims = np.array([_PLAIN_CONTROLS.get(fold(name), place == zero) for place, name in enumerate(self.names)])
            if not claims.any():
                raise UserError(
                    f"none of the variants {self._listed} is plainly the control; name it, as in "
                    f"control := {shown(self.names[0])}"
                )
            return claims.astype(int)
        place = self._place_of(control)
        if place is None:
            raise UserError(f"control is {shown(control)}, but column {self.column.name!r} has only {self._listed}")
        return (np.arange(len(self.names)) == place).astype(int)

    def shares(self, given: dict[str, float] | list[float]) -> np.ndarray:
        """Each variant's planned share. They add up to less than 1 if a planned variant has no rows."""
        if isinstance(given, list):
            if len(given) != len(self.names):
                raise UserError(f"shares lists {len(given)} numbers, but the variants are {self._listed}")
            return np.array(given) / sum(given)
        by_place = {self._place_of(name): share for name, share in given.items()}
        for place, name in enumerate(self.names):
            if place not in by_place:
                raise UserError(f"shares lacks the variant {shown(name)}; give it a share, or filter its rows out")
        return np.array([by_place[place] for place in range(len(self.names))]) / sum(given.values())


def split_p_values(experiments: np.ndarray, sizes: np.ndarray, shares: np.ndarray | None, planned: int) -> np.ndarray:
    """Pearson's test of each experiment's arms against the shares of the `planned` variants, or else equal ones."""
    from scipy.special import chdtrc

    counts = np.bincount(experiments)
    totals = np.bincount(experiments, sizes)
    shares = 1 / counts[experiments] if shares is None else shares
    expected = shares * totals[experiments]
    of_absent_variants = np.maximum(1 - np.bincount(experiments, shares), 0).round(12) * totals
    chi_squares = np.bincount(experiments, (sizes - expected) ** 2 / expected) + of_absent_variants
    return chdtrc((planned or counts) - 1, chi_squares)
