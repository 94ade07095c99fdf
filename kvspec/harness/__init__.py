"""What plays a scenario. Standard library only: it runs in the engine's process."""
