"""The dispatch table. The subpackages are the only importers of `tsc` and `detect` in `launch`."""

from launch.task import Task
from launch.tasks.detect.task import DetectionTask
from launch.tasks.tsc.task import SignalControlTask

# The first task is the default for a config file that does not set `task`.
TASKS: dict[str, Task] = {"tsc": SignalControlTask(), "detect": DetectionTask()}
