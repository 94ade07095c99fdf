"""The tests that `pytest --stateful` adds."""
