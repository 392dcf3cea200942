"""Controller comparison, metrics, fixed-time tuning and scenario inspection."""
