"""A pytest plugin that makes kernels take the branch for the other width of registers. Any processor can run both."""

from duckmine.kernels.compile import vectors

vectors.HAS_AVX512 = not vectors.HAS_AVX512
