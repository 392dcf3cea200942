"""Starts SUMO, and manages the worker processes that run it."""
