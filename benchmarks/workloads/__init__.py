"""Our side of the benchmarks that call the Python API."""
