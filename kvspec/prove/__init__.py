"""`kvspec prove`."""
