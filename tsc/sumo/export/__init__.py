"""Exports a scenario as a `ScenarioDescription`, for the JAX simulator."""
