"""Launches and copies that are recorded once and replayed as one."""
