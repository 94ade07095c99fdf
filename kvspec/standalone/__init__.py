"""A finding as a short pytest file, for the engine's own tests."""
