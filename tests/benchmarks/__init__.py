"""Times gaitzoo beside a baseline: ``python -m tests.benchmarks --help``."""
