"""The same work through each of Seekgate's interfaces."""
