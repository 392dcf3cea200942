"""Builds `ScenarioArrays` from a `ScenarioDescription`, once and on the host."""
