import shutil

import chex

import launch
from launch.runs import checkpoints, run_files
from tests.helpers import run_json
from tests.tsc.sumo.single_junction import write_scenario

SETTINGS = (
    "simulator=sumo model.width=4 model.messages=0 duration_s=40 replay.round_episodes=1 "
    "nfqi.updates=6 nfqi.round_updates=2 nfqi.checkpoint_rounds=2 nfqi.batch_size=4 "
    "evaluation.episodes=0 sumo.workers=1"
)


def test_ppo_run_logs_each_checkpoint_and_resumes_exactly(tmp_path, capsys):
    workdir = tmp_path / "run"
    flags = [f"--config.{setting}" for setting in SETTINGS.split()]
    flags += [f"--config.scenario={write_scenario(tmp_path / 'scenario')}", f"--workdir={workdir}"]
    run_json(capsys, "train", "--config=tsc/ppo", *flags)
    metrics, checkpoint = run_files.read_metrics(workdir), checkpoints.load_latest(workdir)
    assert [(row["step"], row["episodes"]) for row in metrics] == [(4, 2), (6, 3)]
    rule_names = [rule.spec.name for rule in launch.load(workdir).policy.rules]
    assert rule_names == ["gridlock", "crossing", "stall"]

    shutil.rmtree(workdir / "checkpoints/6")
    (workdir / run_files.RESULT_FILE).unlink()
    assert "resuming from step 4" in run_json(capsys, "train", "--config=tsc/ppo", *flags)[1]
    chex.assert_trees_all_equal(checkpoints.load_latest(workdir), checkpoint)
    assert run_files.read_metrics(workdir) == metrics
