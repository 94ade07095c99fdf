"""Runs plain Python functions of integers on Z3."""
