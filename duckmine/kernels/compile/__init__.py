"""How kernels are compiled, and the vectors that they compute with."""
