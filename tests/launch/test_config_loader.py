import pytest

from launch import config_loader
from launch.errors import UsageError
from tsc.errors import InputError

CONFIG_TEMPLATE = """import tsc
def get_config():
    config = tsc.default_config()
    config.{}
    return config
"""


def test_overrides_are_parsed_as_the_type_of_the_default():
    overrides = {
        "demand_scale": "2",
        "nfqi.updates": "5_000",
        "model.dueling": "False",
        "model.channels": "(8,)",
        "model.hidden": "32, 16",
        "evaluation.baselines": "['fixed', 'max-wave']",
        "scenario": "1e3",
    }
    config = config_loader.resolve_config("tsc/quickstart", overrides)
    assert [config[key] for key in overrides] == [
        2.0, 5000, False, (8,), (32, 16), ("fixed", "max-wave"), "1e3"
    ]  # fmt: skip
    assert config.replay.episodes == 200


def test_paper_config_has_published_sizes_and_no_exploration():
    config = config_loader.resolve_config("tsc/paper", {})
    replay = config.replay
    assert (replay.controller, replay.episodes, replay.exploration) == ("fixed", 1200, 0)
    assert (config.nfqi.updates, config.evaluation.episodes) == (20_000, 20)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("nfqi.discont", "0.9", "did you mean nfqi.discount"),
        ("k", "2", "did you mean nfqi.k"),
        ("nfqi.k", "2.5", "an integer"),
        ("nfqi.k", "0", "more than 0"),
        ("nfqi.discount", "1", "less than 1"),
        ("nfqi.learning_rate", "nan", "more than 0"),
        ("replay.exploration", "30", "at most 1"),
        ("model.kind", "gcn", "one of gcnn, fcnn"),
        ("model.dueling", "maybe", "true or false"),
        ("model.channels", "()", "one or more"),
        ("evaluation.seed", str(2**31 - 1), "at most"),
        ("sumo.binary", "sumo-gui", "traci"),
        ("task", "other", "one of tsc"),
    ],
)
def test_invalid_override_error_names_the_fix(key, value, message):
    with pytest.raises((UsageError, InputError), match=message):
        config_loader.resolve_config("tsc/paper", {key: value})


def test_config_file_with_bom_and_crlf_loads_and_does_not_shadow_built_in(tmp_path, monkeypatch):
    path = tmp_path / "configs/tsc/paper.py"
    path.parent.mkdir(parents=True)
    path.write_text(CONFIG_TEMPLATE.format("nfqi.k = 7"), encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir(tmp_path)
    assert config_loader.resolve_config("configs/tsc/paper.py", {}).nfqi.k == 7
    assert config_loader.resolve_config("tsc/paper", {}).nfqi.k == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONFIG_TEMPLATE.format("nfqi.discont = 0.5"), "discont"),
        (CONFIG_TEMPLATE.format("nfqi.k = 'three'"), "three"),
        (CONFIG_TEMPLATE.format("nfqi.k = None"), "nfqi.k is None"),
        (CONFIG_TEMPLATE.format("nfqi.k = True"), "a number"),
        ("seed: 3", "must define get_config"),
        ("def get_config(:", "SyntaxError"),
    ],
)
def test_invalid_config_file_gives_one_line_error(tmp_path, text, message):
    (tmp_path / "custom.py").write_text(text)
    with pytest.raises((UsageError, InputError), match=message) as raised:
        config_loader.resolve_config(str(tmp_path / "custom.py"), {})
    assert "\n" not in str(raised.value)


def test_config_file_can_import_helpers_as_released_sweeps_do(tmp_path):
    (tmp_path / "custom.py").write_text(
        "from launch.settings import changes_in, load\n"
        "def get_config():\n"
        "    config, _ = load('detect/paper_sweep', also='get_sweep')\n"
        "    config.update_from_flattened_dict(changes_in('detect/eca_6'))\n"
        "    return config\n"
    )
    config = config_loader.resolve_config(str(tmp_path / "custom.py"), {})
    assert config.model.attention_at == (13, 17, 20)
