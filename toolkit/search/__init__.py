"""Routing, failover, ranking and research."""
