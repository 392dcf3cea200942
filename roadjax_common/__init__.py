"""File, cache, process and error handling that `tsc`, `detect` and `launch` all use."""
