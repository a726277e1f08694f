"""Everything behind docs/speed.md: `python -m benchmarks.speed --help`."""
