"""Talking to models: directly, or through litellm."""
