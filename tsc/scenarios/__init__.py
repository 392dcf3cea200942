"""Generators of the built-in scenarios. They build XML elements and run no SUMO program."""
