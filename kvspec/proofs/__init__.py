"""Theorems over unbounded integers, a file to a topic. They call the spec's own functions."""
