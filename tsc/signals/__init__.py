"""Signal timing, clearances, the state machine and the maximum red."""
