"""Installs releases of engines, and the environment that they share."""
