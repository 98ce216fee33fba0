"""The passes, which `compiler.py` lists in order. None uses recursion."""
