"""Matrix products for Hopper, from the headers of CuTe and CUTLASS, with NumPy as the oracle."""
