"""Decision rules, which restrict or adjust the phase costs of any controller that scores phases."""
