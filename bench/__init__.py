"""Benchmarks and long fault runs. Run each from the repository's root, as `python -m bench.NAME`."""
