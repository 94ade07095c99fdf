"""The spec pages, made from the source."""
