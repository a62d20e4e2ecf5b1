"""What linear and logistic regression share: their terms, stepwise selection and stored coefficients."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.fitting.sample import Sample, Samples
from duckmine.models.inputs.preparation import Arrays, require
from duckmine.models.inputs.vocabulary import level_counts_of
from duckmine.models.methods.additive import AdditiveMethod, Summands, first_slots
from duckmine.models.model import Model
from duckmine.runtime.blas import serial_blas
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np
from duckmine.runtime.stacks import alike, go_alone

if TYPE_CHECKING:
    from duckmine.kernels.linear.least_squares import Factor

MOST_COEFFICIENTS = 3000
_BLOCK = 8192
_TOO_SMALL_FOR_THREADS = 100

Floors = Callable[["np.ndarray", "np.ndarray", "np.ndarray"], "np.ndarray | None"]
"""For each input that is left, an AIC that dropping it cannot beat; None if an aliased term could stand in for it.

It takes the wanted terms, where each input's terms begin among those, and how many each has. The intercept is first.
"""


def term_inputs(level_counts: np.ndarray, sparse_terms: int) -> np.ndarray:
    """The input behind each term. A category has a term for each level but its first."""
    return _term_inputs(tuple(level_counts.tolist()), sparse_terms)


@lru_cache(maxsize=32)  # groups mostly have the same terms
def _term_inputs(level_counts: tuple[int, ...], sparse_terms: int) -> np.ndarray:
    widths = [1 if count < 0 else max(count - 1, 0) for count in level_counts] + [1] * sparse_terms
    return np.arange(len(widths)).repeat(np.array(widths, int))


class Design:
    """Turns rows into the values of their terms."""

    def __init__(self, features: FeatureSet) -> None:
        counts = level_counts_of(features)
        self.inputs = term_inputs(counts, 0 if features.terms is None else len(features.terms))
        self.width = len(self.inputs)
        self.numbers, self.categories = (counts < 0).nonzero()[0], (counts > 1).nonzero()[0]
        self.first = self.inputs.searchsorted(np.arange(len(counts) + 1))
        self.block = max(_BLOCK, 4 * self.width)

    def dense(self, features: FeatureSet) -> np.ndarray:
        if len(self.numbers) == self.width == features.values.shape[1]:
            return features.values
        terms = np.zeros((len(features), self.width))
        terms[:, self.first[self.numbers]] = features.values[:, self.numbers]
        terms[self._indicators(features)] = 1
        if features.sparse is not None:
            terms[:, self.first[-1] :] = features.sparse.toarray()
        return terms

    def sparse(self, features: FeatureSet, numbers: np.ndarray) -> Any:
        """A CSR array whose first column is the intercept, with `numbers` for the features' own."""
        from scipy.sparse import csr_array, hstack

        rows, columns = self._indicators(features)
        every, places = np.indices(numbers.shape).reshape(2, -1)
        where = np.append(rows, every), np.append(columns, self.first[self.numbers][places])
        dense = csr_array((np.append(np.ones(len(rows)), numbers), where), (len(features), self.first[-1]))
        rest = [] if features.sparse is None else [features.sparse]
        return hstack([csr_array(np.ones((len(features), 1))), dense, *rest], format="csr")

    def _indicators(self, features: FeatureSet) -> tuple[np.ndarray, np.ndarray]:
        codes = features.values[:, self.categories].astype(np.int64)
        rows, columns = codes.nonzero()
        return rows, self.first[self.categories][columns] + codes[rows, columns] - 1

    def summarize(self, batch: Sample) -> Factor:
        """The step for one batch; `merge_factors` joins the results."""
        from duckmine.kernels.linear.least_squares import factor_of

        targets = batch.targets.astype(float, copy=False)
        return factor_of(batch.by_member(self.dense(batch.features)), batch.by_member(targets))

    def factor(self, samples: Samples) -> Factor:
        from duckmine.kernels.linear.least_squares import merge_factors

        return merge_factors(samples.parts.map(self._factor_part))

    def _factor_part(self, sample: Sample) -> Factor:
        from duckmine.kernels.linear.least_squares import merge_factors

        if len(sample) > self.block and not sample.stack:
            size = 8 * self.width * (6 * self.block + 3 * self.width * len(sample) // self.block)
            require_memory(size, f"fitting {self.width:,} terms", "use fewer features or levels")
        return merge_factors(sample.in_blocks(self.summarize, self.block))

    def backward(self, fit: Callable[[np.ndarray], tuple[float, int]], floors: Floors) -> np.ndarray:
        """Drop whole inputs for as long as that lowers AIC, as R's `step` does, and mark the terms that stay.

        `fit` takes such marks, the intercept's first, and gives the AIC and the rank.
        """
        owners = np.append(-1, self.inputs)
        wanted = np.ones(len(owners), bool)
        least, rank = fit(wanted)
        while wanted[1:].any():
            inputs, firsts, terms = np.unique(owners[wanted], return_index=True, return_counts=True)
            if (lowest := floors(wanted, firsts, terms)) is None:
                lowest = np.full(len(inputs) - 1, -np.inf)
            trials, best = [], np.inf
            for floor, dropped in sorted(zip(lowest, inputs[1:], strict=True)):
                if floor > best + 1e-6:
                    break
                checkpoint()
                aic, new_rank = fit(wanted & (owners != dropped))
                best = min(best, aic)
                # An input that adds no rank goes first, the last such one; rounding must not decide other ties.
                trials.append(((0, -dropped) if new_rank == rank else (1, round(aic, 7)), dropped, aic, new_rank))
            (changes_rank, _), dropped, aic, rank = min(trials)
            if changes_rank and aic >= least + 1e-7:
                break
            wanted, least = wanted & (owners != dropped), aic
        return wanted


def _fit_wide(sample: Sample, design: Design, l2: float) -> tuple[Arrays, np.ndarray]:
    """The parameters that both methods have, and the (m, n) scores of the training rows."""
    from duckmine.kernels.linear.logistic import wide_ridge
    from duckmine.kernels.space.scaling import rescale

    features, rows, places = sample.features, len(sample), design.first[design.numbers] + 1
    cells = (design.width + rows) * max(sample.classes, 1)
    require_memory(64 * features.values.size + 96 * cells, f"fitting {design.width:,} terms", "use fewer features")
    # Numbers are centred and scaled, the target too, so that the solver's tolerances mean the same for any data.
    numbers = np.column_stack([features.values[:, design.numbers], sample.targets]).astype(float, order="C")
    center, scale = (part[0] for part in rescale(numbers, np.array([0, rows]), np.ones(numbers.shape[1], bool), False))
    shift, unit = np.zeros(design.width + 1), np.ones(design.width + 1)
    shift[places], unit[places] = center[:-1], np.hypot(scale[:-1], (l2 / rows) ** 0.5)
    terms = numbers[:, :-1] * (scale[:-1] / unit[places])
    only_numbers = len(places) == design.width
    terms = np.column_stack([np.ones(rows), terms]) if only_numbers else design.sparse(features, terms)
    penalty = np.append(0, (l2**0.5 / unit[1:]) ** 2)
    targets = sample.targets if sample.classes else numbers[:, -1]
    estimates = wide_ridge(terms, targets, sample.weights, penalty, sample.classes).coefficients
    if not sample.classes:
        estimates *= scale[-1]
        estimates[0] += center[-1]
    scores, means = (terms @ estimates).T, terms.mean(axis=0)
    deviations = np.sqrt(np.maximum((terms**2).mean(axis=0) - means**2, 0)) * unit
    estimates /= unit[:, None]
    estimates[0] -= shift @ estimates
    return {
        "estimates": estimates,
        "std_errors": np.full(estimates.shape, np.nan),
        "included": np.ones(len(estimates), bool),
        "means": (means * unit + shift)[1:],
        "deviations": deviations[1:],
    }, scores


def _is_mostly_zeros(design: Design, features: FeatureSet) -> bool:
    filled = features.values.size + (0 if features.sparse is None else features.sparse.nnz)
    return design.width > 200 + 4 * filled / len(features)


def _widest_column(features: FeatureSet) -> str:
    widths: Counter[str] = Counter()
    for name, levels in zip(features.names, features.levels, strict=True):
        widths[re.sub(r"\[\d+\]$", "", name)] += 1 if levels is None else len(levels)
    widths.update([] if features.terms is None else features.terms["feature"].to_pylist())
    [(name, width)] = widths.most_common(1)
    return f"column {name!r} has {width:,} levels, terms or positions"


class Regression(AdditiveMethod):
    """`estimates` and `std_errors` are (1 + terms, m). An aliased term is NaN, and so is one not `included`."""

    grid: ClassVar = {"l2": [0, 1, 10, 100]}

    def fit_terms(self, samples: Samples, stepwise: bool, l2: float) -> Arrays:
        if samples.rows < 2:
            raise TooFewRows(2, samples.rows)
        if stepwise and l2:
            raise UserError("the options stepwise and l2 do not go together, as AIC needs a fit with no penalty")
        if stepwise:
            go_alone(samples.example.stack)
        with serial_blas() if samples.rows > _TOO_SMALL_FOR_THREADS else nullcontext():
            return self._fit_terms(samples, stepwise, l2)

    def _fit_terms(self, samples: Samples, stepwise: bool, l2: float) -> Arrays:
        design = Design(samples.example.features)
        outputs = max(samples.example.classes - 1, 1)
        too_many = design.width * outputs > MOST_COEFFICIENTS
        sample = samples.parts.single
        if too_many:
            sample = samples.parts.all_at_once(
                f"a fit of over {MOST_COEFFICIENTS:,} coefficients", "use fewer levels or terms"
            )
        if l2 and sample and (too_many or _is_mostly_zeros(design, sample.features)):
            go_alone(sample.stack)
            parameters, scores = _fit_wide(sample, design, l2)
            return parameters | self.figures(sample, scores)
        if too_many and sample:
            raise UserError(
                f"the model would have {design.width * outputs:,} coefficients, over {MOST_COEFFICIENTS:,}, and "
                f"{_widest_column(sample.features)}; pass options := {{l2: 1}}, or leave that column out"
            )
        return self.fit_factored(samples, design, stepwise, l2)

    def fit_factored(self, samples: Samples, design: Design, stepwise: bool, l2: float) -> Arrays:
        raise NotImplementedError

    def figures(self, sample: Sample, scores: np.ndarray) -> Arrays:
        """The parameters behind `summary`, from the (m, n) scores of the training rows."""
        raise NotImplementedError

    def p_values(self, model: Model, statistics: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def check(self, model: Model) -> None:
        terms = len(term_inputs(model.preparation.level_counts, len(model.preparation.terms)))
        outputs = len(model.labels) - 1 if model.labels else 1
        require(~np.isinf(model.expect("estimates", float, terms + 1, outputs)), "an estimate is not finite")
        model.expect("std_errors", float, terms + 1, outputs)
        alike(model.expect("included", int, terms + 1), model.stack)
        require(np.isfinite(model.expect("means", float, terms)), "a mean is not finite")
        model.expect("deviations", float, terms)
        model.expect("figures", float, 3 if model.labels else 2)
        require(outputs > 0 and model.rows > 0, "it has too few classes or rows")

    def summands(self, model: Model) -> Summands:
        counts, effects = model.preparation.level_counts, _effects(model)
        inputs, first = term_inputs(counts, len(model.preparation.terms)), first_slots(counts)
        of_terms, outputs = effects[..., 1:, :], effects.shape[-1]
        weight, zero = np.zeros((2, *model.stack, len(counts), outputs))
        is_number = np.append(counts < 0, False)[np.minimum(inputs, len(counts))]
        weight[..., counts < 0, :] = of_terms[..., is_number, :]
        has_term = np.ones(first[-1] + len(model.preparation.terms), bool)
        has_term[first[:-1][counts > 0]] = False
        table = np.zeros((*model.stack, len(has_term), outputs))
        table[..., has_term, :] = of_terms[..., ~is_number, :]
        # An unseen level gets the levels' effects, weighted by their shares in training.
        average = self.mean_addends(model)[..., : len(counts), :] * (counts >= 0)[:, None] if first[-1] else zero
        return Summands(False, effects[..., 0, :], zero, weight, average, table)

    def mean_addends(self, model: Model) -> np.ndarray:
        inputs, effects = term_inputs(model.preparation.level_counts, len(model.preparation.terms)), _effects(model)
        means = np.zeros((*model.stack, len(model.names), effects.shape[-1]))
        of_terms = model["means"][..., None] * effects[..., 1:, :]
        np.add.at(means.swapaxes(0, -2), inputs, of_terms.swapaxes(0, -2))
        return means

    def linear_weights(self, model: Model) -> np.ndarray | None:
        return np.nan_to_num(model["estimates"][:, 0]) if len(model.labels) <= 2 else None

    def importance(self, model: Model) -> np.ndarray:
        """The standard deviation, over the training rows, of what each input adds to the score."""
        inputs = term_inputs(model.preparation.level_counts, len(model.preparation.terms))
        values = np.zeros(len(model.names))
        for estimates in np.nan_to_num(model["estimates"][1:]).T:
            for index, start, count in zip(*np.unique(inputs, return_index=True, return_counts=True), strict=True):
                effects, shares = estimates[start : start + count], model["means"][start : start + count]
                spread = abs(effects[0]) * model["deviations"][start]
                if count > 1:
                    deviations = np.append(0, effects) - effects @ shares
                    spread = np.hypot.reduce(deviations * np.sqrt(np.append(1 - shares.sum(), shares).clip(0)))
                values[index] = np.hypot(values[index], spread)
        return values

    def rank(self, model: Model) -> np.ndarray:
        """The number of free coefficients, where that has a meaning."""
        estimated = (~np.isnan(model["estimates"])).sum(axis=(-2, -1))
        return np.where(has_inference(model), estimated, np.nan)


def _effects(model: Model) -> np.ndarray:
    """(1 + terms, outputs). The first class, and a term that is aliased or dropped, have 0."""
    estimates = model["estimates"]
    effects = np.zeros((*estimates.shape[:-1], max(len(model.labels), 1)))
    effects[..., -estimates.shape[-1] :] = np.where(estimates == estimates, estimates, 0)
    return effects


def has_inference(model: Model) -> bool:
    """Standard errors and AIC need the likelihood of independent rows as they were observed, with no penalty."""
    options = model.options
    return not any(map(options.get, ("l2", "balance", "together"))) and options.get("self_train") is None


def term_names(model: Model) -> list[str]:
    names = ["(intercept)"]
    for name, levels in zip(model.names, model.levels, strict=True):
        names += [name] if levels is None else [f"{name}={level}" for level in levels[1:]]
    return names
