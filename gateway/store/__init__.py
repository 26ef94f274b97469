"""State that workers and replicas share, on SQLite or Redis."""
