"""One scheduler that keeps the whole contract on every config that it accepts, written to be read."""
