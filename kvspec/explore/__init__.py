"""Visits every state that a finite model can reach."""
