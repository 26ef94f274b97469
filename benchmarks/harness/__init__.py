"""What the benchmarks, the demo and the package check share: servers on loopback, load and reports."""
