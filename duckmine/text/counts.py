"""Documents as sparse rows of term weights, for the text functions and for a model's `preprocess`.

`TEXT_KEYS` are the keys that `Weighting.from_values` and `TextOptions.from_values` read. Both raise `UserError`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from duckmine.core.declaration import kind_of
from duckmine.core.udf import one_array
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.threads import parallel_blocks
from duckmine.text.options import NO_CALL, TOKEN_DEFAULTS, DocumentLimit, Weight
from duckmine.text.runs import Tokens
from duckmine.text.tokens import Tokenizer, spans_of, strings_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from duckmine.kernels.text.vocabulary import Vocabulary

TEXT_KEYS = (*TOKEN_DEFAULTS, "weight", "min_docs", "max_docs")
_BLOCK = 2048


def vocabulary_of(terms: pa.Array) -> Vocabulary:
    """Distinct terms, ready for look-up."""
    from duckmine.kernels.text.vocabulary import Vocabulary

    vocabulary = Vocabulary(len(terms))
    vocabulary.add(spans_of(terms))
    return vocabulary


def renumbered(tokens: Tokens, vocabulary: Vocabulary) -> Tokens:
    """The tokens with the vocabulary's numbers as codes, and -1 for those outside it."""
    used, numbers = tokens.used(), np.empty(len(tokens.strings), np.int32)
    numbers[used] = vocabulary.find(spans_of(tokens.strings.take(used)))
    return Tokens(tokens.offsets, numbers.take(tokens.codes), strings_of(vocabulary))


def count_tokens(tokens: Tokens) -> csr_array:
    """(documents, strings) counts, each row in order of first appearance. Code -1 is left out."""
    from scipy.sparse import csr_array

    from duckmine.kernels.text.words import count_terms

    shape = len(tokens.offsets) - 1, len(tokens.strings)
    return csr_array(count_terms(tokens.offsets, tokens.codes, shape[1]), shape=shape)


def count_matrix(
    tokenizer: Tokenizer, text: pa.Array | pa.ChunkedArray, vocabulary: Vocabulary | None = None
) -> tuple[csr_array, pa.Array]:
    """(documents, terms) float64 counts with sorted indices, and the terms. A NULL text has none.

    Terms outside `vocabulary` are left out. Without one, all the text's terms are used, in sorted order.
    """
    from scipy.sparse import vstack

    def split(start: int, stop: int) -> Tokens:
        return tokenizer.terms(one_array(text[start:stop])).compact()

    blocks = parallel_blocks(split, max(len(text), 1), _BLOCK)
    if vocabulary is None:
        vocabulary = vocabulary_of(pc.unique(pa.chunked_array([block.strings for block in blocks])).sort())
    counts = vstack([count_tokens(renumbered(block, vocabulary)) for block in blocks], format="csr")
    counts.sort_indices()
    return counts, strings_of(vocabulary)


@dataclass(frozen=True)
class Weighting:
    """Which terms are kept, and what a count becomes. An int limit counts documents, and a float is a share."""

    weight: str
    min_docs: int | float
    max_docs: int | float

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Weighting:
        weight = kind_of(Weight).check("weight", values.get("weight", "count"), NO_CALL)
        limit, most = kind_of(DocumentLimit), values.get("max_docs")
        min_docs = limit.check("min_docs", values.get("min_docs", 1), NO_CALL)
        max_docs = 1.0 if most is None else limit.check("max_docs", most, NO_CALL)
        if type(min_docs) is type(max_docs) and min_docs > max_docs:
            raise UserError(f"min_docs ({min_docs}) is above max_docs ({max_docs}); lower it")
        return cls(weight, min_docs, max_docs)

    @property
    def needs_vocabulary(self) -> bool:
        """Whether a document's weights depend on the other documents."""
        keeps_rare = self.min_docs <= (1 if type(self.min_docs) is int else 0)
        return self.weight == "tfidf" or not keeps_rare or type(self.max_docs) is int or self.max_docs < 1

    def learn(self, counts: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The columns that are in enough documents and not in too many, and their inverse document frequency."""
        return self.choose(np.bincount(counts.indices, minlength=counts.shape[1]), counts.shape[0])

    def choose(self, documents: np.ndarray, total: int) -> tuple[np.ndarray, np.ndarray]:
        """The same, from how many of the `total` documents have each term."""
        low, high = (documents / total if type(n) is float else documents for n in (self.min_docs, self.max_docs))
        kept = np.flatnonzero((documents > 0) & (low >= self.min_docs) & (high <= self.max_docs))
        return kept, np.log((1 + total) / (1 + documents[kept])) + 1

    def apply(self, counts: csr_array, idf: np.ndarray) -> csr_array:
        """Turn counts into weights, in place. TF-IDF rows have length 1, as in scikit-learn."""
        if self.weight == "binary":
            counts.data[:] = 1
        elif self.weight == "tfidf":
            sizes = np.diff(counts.indptr)
            counts.data *= idf.take(counts.indices)
            lengths = np.sqrt(np.add.reduceat(counts.data**2, counts.indptr[:-1][sizes > 0]))
            counts.data /= np.repeat(lengths, sizes[sizes > 0])
        return counts
