"""Video input and output, and the events that per-frame detections form."""
