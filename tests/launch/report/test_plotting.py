"""Rendering of charts."""

import subprocess
import sys

RENDER_SCRIPT = """
import sys
from launch.report.charts import Chart, Panel
from launch.report.plotting import render_chart
from roadjax_common.statistics import Estimate

name = "城市 $x$"
chart = Chart("scores", "", "", [Panel("Delay", levels={name: Estimate(1, 0.5)})], [name])
assert render_chart(chart) == render_chart(chart)
assert not {"tsc", "detect"} & sys.modules.keys()
"""


def test_cjk_name_renders_reproducibly_without_importing_a_task():
    """It needs a new process, because `detect` registers the same font."""
    process = subprocess.run([sys.executable, "-c", RENDER_SCRIPT], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
