"""NumPy's functions on lazy arrays. Each checks its arguments, and adds nodes to the graph."""

from grkernel.fusion.operations import creation, joining, products, rearranging, reductions

__all__ = ["creation", "joining", "products", "rearranging", "reductions"]  # They fill the table.
