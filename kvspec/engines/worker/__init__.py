"""The process in which an engine runs. Standard library only."""
