"""YOLOv5, its layers and attention blocks, and weight import."""
