"""Sweeps: from a declaration to runs, groups of runs and jobs."""
