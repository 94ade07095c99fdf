"""A finding as one pytest file that runs where kvspec is not installed."""
