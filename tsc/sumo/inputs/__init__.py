"""Parses, validates and stages the input files of a scenario."""
