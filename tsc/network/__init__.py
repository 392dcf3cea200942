"""The road network, its signal programs and its file format."""
