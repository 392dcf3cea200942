"""Speed ratios against the peers, which `python -m benchmarks` tabulates."""
