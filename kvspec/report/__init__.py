"""Reports, one format to a file."""
