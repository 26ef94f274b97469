"""Guarded fetching, readers and passages."""
