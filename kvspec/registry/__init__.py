"""Puts the checks of schedulers and of buckets side by side, for the CLI, the pytest plugin and the spec pages."""
