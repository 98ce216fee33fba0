"""Writes a nest of loops as CUDA C++."""
