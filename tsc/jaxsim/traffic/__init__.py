"""The traffic model: pure functions that advance the vehicle slots by one step."""
