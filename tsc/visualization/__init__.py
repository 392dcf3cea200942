"""Figures, network maps and videos."""
