"""Matching of detections to ground truth, and detection metrics."""
