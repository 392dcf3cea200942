"""The heading and precision of each detection metric, for command output and reports.

The headings are keys in the output of `roadjax report --json`.
"""

from launch.task import MetricFormat

# The metrics that can rank a sweep's variants. The first is the default.
REPORT_METRICS = {
    "map50_95": MetricFormat("mAP50-95", 3, higher_is_better=True),
    "map50": MetricFormat("mAP50", 3, higher_is_better=True),
    "precision": MetricFormat("Precision", 3, higher_is_better=True),
    "recall": MetricFormat("Recall", 3, higher_is_better=True),
}
