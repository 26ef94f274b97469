"""Embeddings, audio, images and moderations."""
