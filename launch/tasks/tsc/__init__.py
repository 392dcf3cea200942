"""Traffic-signal control as a `launch.task.Task`."""
