"""The parts of `benchmarks.gateway`: who runs, on what, and what it must reach."""
