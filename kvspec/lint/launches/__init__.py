"""Reads vLLM launches from what people paste. Nothing in the input is ever run."""
