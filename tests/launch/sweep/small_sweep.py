"""A small sweep of signal control, with one variant that diverges."""

import json

from tests.helpers import run_cli_subprocess

SWEEP_SOURCE = """
import launch, tsc

def get_config():
    config = tsc.default_config()
    config.duration_s = 60
    config.replay.episodes = 6
    config.model.hidden = (8,)
    config.nfqi.update(updates=240, round_updates=60, batch_size=16)
    config.validation.episodes = 1
    config.evaluation.update(episodes=4, baselines=("fixed",), demand_scales=(1.0, 3.0))
    return config

def get_sweep():
    variants = {"default": {}, "diverging": {"nfqi.learning_rate": 1e30}, "k_1": {"nfqi.k": 1}}
    return launch.Sweep(variants, seeds=(0, 1))
"""
CONFIG_FILE = "config.py"
WORKDIR = "my sweep"  # the space checks quoting in job scripts


def write_sweep_arguments(directory, *flags, source=SWEEP_SOURCE):
    """Writes the config file into `directory`, and returns the arguments that run its sweep."""
    config_path = directory / CONFIG_FILE
    config_path.write_text(source)
    return ["sweep", f"--config={config_path}", f"--workdir={directory / WORKDIR}", *flags]


def run_sweep_process(directory, *flags, **process_options):
    """Runs the sweep in a subprocess, and returns the completed process and its JSON output."""
    process = run_cli_subprocess(
        *write_sweep_arguments(directory, "--json", *flags), **process_options
    )
    assert process.stdout, process.stderr
    return process, json.loads(process.stdout)
