"""Opens an engine or a pair of engines by name, and examines one scenario on it."""
