"""Plays a scenario on vLLM's own model runner, to see whether a client would suffer what the contract foresees."""
