"""Compiled code: reading cubins, fatbins and PTX, and writing cubins."""
