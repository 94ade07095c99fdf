"""The trace viewer: one self-contained page for each finding."""
