"""Makes scenarios: the state machines, the walker and mutations."""
