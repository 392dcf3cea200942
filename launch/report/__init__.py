"""Reports of runs and sweeps: an HTML page, tables and figures."""
