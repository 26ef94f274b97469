"""Limits, usage, audit records, logs, metrics and traces."""
