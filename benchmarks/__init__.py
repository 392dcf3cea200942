"""Benchmarks against reference implementations, called peers.

Run `python -m benchmarks` on an otherwise idle machine.
"""
