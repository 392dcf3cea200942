import copy
import shutil
from dataclasses import replace
from pathlib import Path

import chex
import numpy as np
import pytest
import tensorflow_datasets as tfds

import tsc
from tests.helpers import TIMING, build_config, run_cli_subprocess, write_paper_files
from tsc.collection import collect_cached


@pytest.fixture(scope="module")
def controller(simulator):
    return tsc.fixed(simulator.network, TIMING)


@pytest.fixture(scope="module")
def dataset(simulator, controller, tmp_path_factory):
    path = tmp_path_factory.mktemp("datasets") / "数据 [1]*@2"
    return tsc.collect(simulator, controller, [7, 8, 9], path, 0.3)


def test_dataset_round_trips_episodes_network_and_provenance(simulator, controller, dataset):
    reopened = tsc.open_dataset(dataset.path)
    expected_episodes = simulator.record_episodes(controller, [7, 8, 9], 0.3)
    chex.assert_trees_all_equal(list(reopened), list(expected_episodes))
    assert reopened.network == simulator.network
    assert reopened.provenance == dataset.provenance
    assert (reopened.provenance.controller, reopened.provenance.exploration) == ("fixed", 0.3)


def test_tfds_reads_copied_dataset(dataset, tmp_path):
    directory = shutil.copytree(dataset.path, tmp_path / "copy")
    source = tfds.builder_from_directory(directory).as_data_source(split="train")
    assert [source[index]["seed"] for index in range(len(source))] == [7, 8, 9]
    assert source[0]["readings"].shape == (41, 2, 102)


def test_equal_settings_hit_cache_from_another_simulator(simulator, tmp_path, monkeypatch):
    expected = collect_cached(simulator, tsc.max_pressure(simulator.network, TIMING), [1], tmp_path)
    monkeypatch.delattr(tsc.Simulator, "record_episodes")
    with tsc.Simulator(build_config(duration_s=200.0)) as other_simulator:
        controller = tsc.max_pressure(other_simulator.network, TIMING)
        assert collect_cached(other_simulator, controller, [1], tmp_path) == expected


def test_different_collection_settings_miss_cache(simulator, controller, tmp_path):
    variants = [
        (controller, [1], 0.0),
        (controller, [2], 0.0),
        (controller, [1, 2], 0.0),
        (controller, [1], 0.1),
        (replace(controller, timing=tsc.Timing(10.0, 2.0)), [1], 0.0),
        (tsc.max_wave(simulator.network, TIMING, 50), [1], 0.0),
        (tsc.max_wave(simulator.network, TIMING, 80), [1], 0.0),
        (tsc.Controller("custom", TIMING, lambda _: np.zeros(6, int)), [1], 0.0),
        (tsc.Controller("custom", TIMING, lambda _: np.ones(6, int)), [1], 0.0),
    ]
    paths = {
        collect_cached(simulator, variant, seeds, tmp_path, exploration).path
        for variant, seeds, exploration in variants
    }
    assert len(paths) == len(variants)


def test_changed_scenario_misses_cache(tmp_path):
    sumocfg = write_paper_files(tmp_path / "city")
    routes, included = sumocfg.with_name("paper.rou.xml"), sumocfg.with_name("more.xml")
    included.write_text('<routes><vType id="bus"/></routes>')
    routes.write_text(routes.read_text().replace("<routes>", '<routes><include href="more.xml"/>'))

    def collect_path(**settings):
        config = build_config(**{"scenario": str(sumocfg), "duration_s": 20.0} | settings)
        with tsc.Simulator(config) as simulator:
            controller = tsc.fixed(simulator.network, TIMING)
            return collect_cached(simulator, controller, [1], tmp_path).path

    paths = [collect_path(), collect_path(demand_scale=2.0), collect_path(duration_s=30.0)]
    routes.write_text(routes.read_text().replace('minGap="2.5"', 'minGap="2.0"'))
    paths.append(collect_path())
    included.write_text('<routes><vType id="van"/></routes>')
    paths.append(collect_path())
    assert len(set(paths)) == 5


def test_dataset_is_not_reused_after_source_edit(tmp_path):
    package = shutil.copytree(Path(tsc.__file__).parent, tmp_path / "tsc")
    command = ["tsc", "collect", "paper", "--episodes=1", "--config.duration_s=10", "--out=data"]
    assert run_cli_subprocess(*command, cwd=tmp_path).returncode == 0
    with (package / "nfqi.py").open("a") as file:  # does not affect episodes
        file.write("EDITED = True\n")
    assert run_cli_subprocess(*command, cwd=tmp_path).returncode == 0
    with (package / "sumo/rollouts.py").open("a") as file:
        file.write("EDITED = True\n")
    assert "other code" in run_cli_subprocess(*command, cwd=tmp_path).stderr


def test_empty_directory_is_filled_and_not_replaced(simulator, controller, tmp_path):
    inode = tmp_path.stat().st_ino
    tsc.collect(simulator, controller, np.arange(2), str(tmp_path))
    assert tmp_path.stat().st_ino == inode
    assert [episode.seed for episode in tsc.open_dataset(str(tmp_path))] == [0, 1]


def test_collect_does_not_overwrite_existing_files(simulator, controller, dataset, tmp_path):
    (tmp_path / "unrelated.txt").write_text("unrelated")
    with pytest.raises(tsc.InputError, match="other files"):
        tsc.collect(simulator, controller, [1], tmp_path)
    with pytest.raises(tsc.InputError, match="other settings"):
        tsc.collect(simulator, controller, [1], dataset.path)
    assert [path.name for path in tmp_path.iterdir()] == ["unrelated.txt"]
    assert len(list(tsc.open_dataset(dataset.path))) == 3


@pytest.mark.parametrize("renamed_count", range(4))
def test_collect_recovers_from_interrupted_publication(
    simulator, controller, tmp_path, monkeypatch, renamed_count
):
    rename = Path.rename

    def rename_or_interrupt(source, target):
        if target.parent == tmp_path and len(list(tmp_path.glob("[!.]*"))) == renamed_count:
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", rename_or_interrupt)
        tsc.collect(simulator, controller, [1], tmp_path)
    assert [episode.seed for episode in tsc.collect(simulator, controller, [2], tmp_path)] == [2]
    assert not list(tmp_path.glob(".*"))


def test_later_of_two_concurrent_collections_is_rejected(simulator, controller, dataset, tmp_path):
    def publish_other_dataset(episodes, *_):
        shutil.copytree(dataset.path, tmp_path / "dataset")
        return episodes

    slower_simulator = copy.copy(simulator)
    slower_simulator.track_progress = publish_other_dataset
    with pytest.raises(tsc.InputError, match="another command"):
        tsc.collect(slower_simulator, controller, [1], tmp_path / "dataset")
    assert [episode.seed for episode in tsc.open_dataset(tmp_path / "dataset")] == [7, 8, 9]


def test_vmapped_advance_on_accelerator_matches_sequential_advance(dataset, monkeypatch):
    settings = {"model__hidden": (4,), "nfqi__updates": 3, "nfqi__batch_size": 4}
    first = tsc.Experiment.create(build_config(**settings), dataset)
    experiments = [first, first.varied(build_config(**settings, seed=1, nfqi__discount=0.9))]
    states = list(map(tsc.init, experiments))
    expected = tsc.advance_together(experiments, states)
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    monkeypatch.delattr("tsc.experiment._run_updates_jit")
    actual = tsc.advance_together(experiments, states)
    chex.assert_trees_all_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_truncated_dataset_is_reported_as_damaged(dataset, tmp_path):
    [shard] = shutil.copytree(dataset.path, tmp_path / "copy").glob("*.array_record*")
    shard.write_bytes(shard.read_bytes()[:5000])
    with pytest.raises(tsc.InputError, match="damaged"):
        list(tsc.open_dataset(shard.parent))
