"""Zone features, flow averages, delay attribution and faults, as pure array functions."""
