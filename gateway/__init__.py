"""The service: wire formats, the tool loop, upstreams, shared state and the command line."""
