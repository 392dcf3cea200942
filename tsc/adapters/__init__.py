"""Interfaces to other systems: roadside detectors and PettingZoo."""
