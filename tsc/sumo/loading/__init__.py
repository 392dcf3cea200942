"""Loads a scenario in SUMO, and extracts its network, signal programs and geometry."""
