"""Figures and drawn detections."""
