"""The whole loop on real parts, on loopback: a small model, a search server and the gateway."""
