"""From a failing scenario to a finding: shrinking it, and setting aside what is known."""
