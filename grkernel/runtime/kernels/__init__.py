"""`Kernel` and `Module`: where their code comes from, and where it is loaded."""
