"""The parts of `benchmarks.gateway`: who runs, on what, how it is measured and what it must reach."""
