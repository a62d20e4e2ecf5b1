"""Documents as sparse rows of term weights, for the text functions and for a model's `preprocess`.

`TEXT_KEYS` are the keys that `Weighting.from_values` and `TextOptions.from_values` read. Both raise `UserError`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from duckmine.encode.arrow import one_array
from duckmine.plan.signatures import kind_of
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.threads import parallel_blocks, parallel_map
from duckmine.text.options import NO_CALL, TOKEN_DEFAULTS, DocumentLimit, Weight
from duckmine.text.runs import Tokens
from duckmine.text.strings import arrow_of, spans_of
from duckmine.text.tokens import Tokenizer

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TEXT_KEYS = (*TOKEN_DEFAULTS, "weight", "min_docs", "max_docs")
_BLOCK = 2048


def count_tokens(tokens: Tokens) -> csr_array:
    """(documents, strings) counts, each row in order of first appearance."""
    from scipy.sparse import csr_array

    from duckmine.kernels.text.counting import count_terms

    shape = len(tokens.offsets) - 1, len(tokens.strings)
    return csr_array(count_terms(tokens.offsets, tokens.codes, shape[1]), shape=shape)


def token_blocks(tokenizer: Tokenizer, text: pa.Array | pa.ChunkedArray) -> tuple[list[Tokens], pa.Array]:
    """The tokens of each block of documents, as places among all the terms; and those terms, in sorted order."""
    from duckmine.kernels.text.vocabulary import Vocabulary

    def split(start: int, stop: int) -> Tokens:
        return tokenizer.terms(one_array(text[start:stop])).compact()

    def recode(index: int) -> None:
        blocks[index] = blocks[index].recoded(vocabulary.find(blocks[index].strings), vocabulary.strings)

    blocks = parallel_blocks(split, max(len(text), 1), _BLOCK)
    terms = pc.unique(pa.chunked_array([arrow_of(block.strings) for block in blocks])).sort()
    vocabulary = Vocabulary.of(spans_of(terms))
    parallel_map(recode, range(len(blocks)))
    return blocks, terms


def count_matrix(tokenizer: Tokenizer, text: pa.Array | pa.ChunkedArray) -> tuple[csr_array, pa.Array]:
    """(documents, terms) float64 counts with sorted indices, and the terms, in sorted order. A NULL text has none."""
    blocks, terms = token_blocks(tokenizer, text)
    return _stacked(parallel_map(lambda block: count_tokens(block).sorted_indices(), blocks)), terms


def _stacked(blocks: list[csr_array]) -> csr_array:
    """Gives what SciPy's `vstack` does, but copies on all threads."""
    from scipy.sparse import csr_array

    starts = np.cumsum([0, *(block.nnz for block in blocks)])
    index_type = np.int32 if starts[-1] < 2**31 else np.int64
    data, indices = np.empty(starts[-1]), np.empty(starts[-1], index_type)

    def copy(number: int) -> None:
        entries = slice(*starts[number : number + 2])
        data[entries] = blocks[number].data
        indices[entries] = blocks[number].indices

    parallel_map(copy, range(len(blocks)))
    offsets = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]).cumsum(dtype=index_type)
    return csr_array((data, indices, offsets), (len(offsets) - 1, blocks[0].shape[1]))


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

    def choose(self, documents: np.ndarray, total: int) -> tuple[np.ndarray, np.ndarray]:
        """The terms that are in enough of the `total` documents and not in too many, and their inverse frequency."""
        low, high = (documents / total if type(n) is float else documents for n in (self.min_docs, self.max_docs))
        kept = np.flatnonzero((documents > 0) & (low >= self.min_docs) & (high <= self.max_docs))
        return kept, np.log((1 + total) / (1 + documents[kept])) + 1

    def apply(self, counts: csr_array, idf: np.ndarray) -> csr_array:
        """Turn counts into weights, in place. TF-IDF rows have length 1, as in scikit-learn."""
        from duckmine.kernels.text.counting import to_tfidf

        if self.weight == "binary":
            counts.data[:] = 1
        elif self.weight == "tfidf":
            to_tfidf(counts.indptr, counts.indices, counts.data, idf)
        return counts
