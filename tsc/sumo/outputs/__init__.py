"""Reads and validates the output files of an episode."""
