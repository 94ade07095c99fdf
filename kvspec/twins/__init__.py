"""Broken twins: each is the reference with one rule replaced. They show that every check can fail."""
