"""Finite models for `kvspec explore`, one TOML file each."""
