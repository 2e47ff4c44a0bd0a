"""The Numba backend of MobileNets: compilation to a list of steps, and the kernel that runs them."""
