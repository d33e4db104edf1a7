"""All that touches numba's or LLVM's insides."""
