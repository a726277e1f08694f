"""Everything behind docs/accuracy.md: `python -m benchmarks.accuracy --help`."""
