"""Buckets: the batch shapes that an engine compiles at warm-up, and pads every batch to."""
