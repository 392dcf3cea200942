"""One reader per label format. `discovery.read_labels` selects among them."""
