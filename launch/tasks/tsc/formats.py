"""The names in a signal-control run's files and tables, and the precision of each metric.

The headings are keys in the output of `roadjax report --json`.
"""

from launch.task import MetricFormat

# The subdirectories of a run that hold its episodes.
ROUNDS_DIRECTORY, SYNTHETIC_DIRECTORY = "rounds", "towns"
# The name of the controller under study among the `controllers` of `result.json`: the trained
# controller, or the one that `policy.controller` names.
LEARNED_KEY, POLICY_KEY = "learned", "policy"
CURVE_METRICS = ("paper_wait_s", "delay_s", "throughput")  # logged after each round
# The metrics that can rank a sweep's variants. The first is the default.
REPORT_METRICS = {
    "delay_s": MetricFormat("Delay (s)", 1),
    "paper_wait_s": MetricFormat("Paper's wait (s)", 2),
    "travel_time_s": MetricFormat("Travel time (s)", 1),
    "stops": MetricFormat("Stops", 2),
    "throughput": MetricFormat("Throughput", 1, higher_is_better=True),
}
METRIC_FORMATS = REPORT_METRICS | {
    "delay_over_first_s": MetricFormat("Over first (s)", 1),
    "pedestrian_wait_s": MetricFormat("Pedestrians' wait (s)", 1),
    "unfinished": MetricFormat("Unfinished", 1),
    "never_inserted": MetricFormat("Never inserted", 1),
    "teleports": MetricFormat("Teleports", 2),
    "collisions": MetricFormat("Collisions", 2),
}
