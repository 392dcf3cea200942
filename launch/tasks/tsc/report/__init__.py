"""The tables and charts in a report of signal control."""
