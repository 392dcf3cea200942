"""Training that alternates collection and updates on a ring buffer, and stores no episodes."""
