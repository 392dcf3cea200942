"""References, the files beside a plug-in, options, error lines and pickling."""

import pickle
import sys

import loky
import pytest
from loky.backend import reduction

import tsc
from launch.config_loader import build_config, resolve_config
from launch.errors import UsageError
from launch.plugins import load_plugin
from launch.plugins.options import parse_option
from launch.plugins.registry import read_source
from launch.plugins.tracebacks import translate_error
from tests.launch.plugins.stub_task import write_files


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_import_form_reaches_the_files_beside_a_plugin(tmp_path):
    source = """
        import math, one, nets.two, nets.deep.three as three
        from nets import four
        from . import signal as local_signal

        def create():
            import signal
            from five import VALUE
            values = one.VALUE, nets.two.VALUE, three.VALUE, four.VALUE, VALUE
            return *values, local_signal.VALUE, signal.SIGKILL
    """
    files = {
        "plugin.py": source,
        "one.py": "VALUE = 1",
        "nets/two.py": "import one\nVALUE = one.VALUE + 1",
        "nets/deep/__init__.py": "OFFSET = 1",
        "nets/deep/three.py": "from . import OFFSET\nfrom ..two import VALUE\nVALUE += OFFSET",
        "nets/four.py": "VALUE = 4",
        "five.py": "VALUE = 5",
        "signal.py": "VALUE = 6",
    }
    write_files(tmp_path / "a dir, v:2", files | {"unused.py": "", "math.py": "raise ValueError"})
    reference = "a dir, v:2/plugin.py:create"
    assert load_plugin(reference, {})() == (1, 2, 3, 4, 5, 6, 9)
    assert read_source(reference).files.keys() == files.keys()
    assert not {"one", "nets", "five", "plugin"} & sys.modules.keys()


@pytest.mark.parametrize("name", ["tsc.py", "numpy.py", "config.py", "my net.v2.py"])
def test_plugin_file_shadows_no_package_and_may_have_bom_and_crlf(tmp_path, name):
    source = "import numpy, tsc\r\ndef create():\r\n    return tsc, numpy.int8(3), 'é'\r\n"
    (tmp_path / name).write_bytes(source.encode("utf-8-sig"))
    assert load_plugin(f"{name}:create", {})() == (tsc, 3, "é")


def test_plugins_with_equal_file_names_stay_separate(tmp_path):
    source = "def create():\n    import layers\n    return layers.VALUE"
    for value in (1, 2):
        write_files(tmp_path / str(value), {"gat.py": source, "layers.py": f"VALUE = {value}"})
    first, second = (load_plugin(f"{value}/gat.py:create", {}) for value in (1, 2))
    assert (second(), first()) == (2, 1)


def test_list_override_keeps_a_comma_in_a_plugin_path(tmp_path):
    write_files(tmp_path, {"a,b/c.py": ""})
    config = resolve_config(None, {"evaluation.baselines": "fixed,a,b/c.py:f,tuned"}, "tsc")
    assert config.evaluation.baselines == ("fixed", "a,b/c.py:f", "tuned")


def test_module_reference_is_read_without_import_and_snapshotted(tmp_path, monkeypatch):
    files = {
        "lab/__init__.py": "",
        "lab/nets.py": "from lab.sizes import SIZE\ncreate = lambda: SIZE",
        "lab/sizes.py": "SIZE = 7",
    }
    write_files(tmp_path / "path", files)
    monkeypatch.syspath_prepend(tmp_path / "path")
    assert read_source("lab.nets:create").files.keys() == files.keys()
    assert "lab" not in sys.modules
    assert pickle.loads(pickle.dumps(load_plugin("lab.nets:create", {})))() == 7
    assert load_plugin("tsc:default_config", {}).func is tsc.default_config
    assert load_plugin("textwrap:fill", {"width": 1})("a b") == "a\nb"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x = 1\ndef create(:", "net.py:2: SyntaxError: invalid syntax"),
        ("\nimport broken", "broken.py:1: SyntaxError: '(' was never closed"),
        ("\n\nimport absent", "net.py:3: ModuleNotFoundError: No module named 'absent'"),
        ("def creat(x): ...", "net.py does not define create; did you mean creat?"),
        ("create = 3", "net.py defines create as int, but it must be callable"),
        ("raise SystemExit", "net.py exits when it is imported"),
        ("def create(x, heads):\n    raise ValueError('a\\nb')", "net.py:2: ValueError: a b"),
        ("def create(x, heads):\n    x + 'a'", "net.py:2: TypeError: unsupported operand"),
        ("def create(): ...", "net.py:1: net.py:create is called with (int) and its options"),
        ("def create(x, size): ...", "net.py:1: net.py:create has no value for its parameter size"),
        ("def create(heads): ...", "net.py:1: options.heads cannot be set"),
    ],
)
def test_faulty_plugin_error_starts_with_file_and_line(tmp_path, source, expected):
    write_files(tmp_path, {"net.py": source, "broken.py": "("})
    with pytest.raises((ValueError, TypeError)) as raised:
        load_plugin("net.py:create", {"heads": 4})(1)
    error = translate_error(raised.value)
    assert isinstance(error, UsageError)
    assert str(error).startswith(f"{tmp_path}/{expected}")


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("absent.py:f", r"there is no plug-in file /.*/absent\.py"),
        ("absent:f", r"there is no module absent; .* FILE\.py:NAME"),
        ("tsc.absent:f", r"tsc\.absent:f cannot be imported: ModuleNotFoundError"),
    ],
)
def test_missing_source_is_a_usage_error(reference, expected):
    with pytest.raises(UsageError, match=expected):
        load_plugin(reference, {})


def test_exception_outside_a_plugin_is_not_translated():
    with pytest.raises(ZeroDivisionError) as raised:
        divmod(1, 0)
    assert translate_error(raised.value) is raised.value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("4", 4), ("-1e-3", -0.001), ("True", True), ("false", False), ("none", None)],
        *[("8,16", (8, 16)), ("[8]", (8,)), ("[]", ()), ("relu, true", ("relu", True))],
        *[("relu", "relu"), ("", ""), ("007", "007"), ("'4'", "4"), ("'a,b'", "a,b")],
        *[("1#2", "1#2"), ("[[1, 2], [3]]", ((1, 2), (3,))), ("a b.npz", "a b.npz")],
    ],
)
def test_option_text_gets_the_type_of_its_literal(text, expected):
    value = build_config("tsc", {"options.x": parse_option(text)}).options.x
    assert repr(value) == repr(expected)


@pytest.mark.parametrize("values", [{"options.x": 1e999}, {"options.x": len}, {"options.a.b": 1}])
def test_option_that_json_cannot_store_is_refused(values):
    with pytest.raises(UsageError, match="must be"):
        build_config("tsc", values)


def test_options_are_bound_by_name_and_adapted_to_the_default(tmp_path):
    source = """
        def create(rate=0.5, sizes=(1, 2), is_deep=False):
            return rate, sizes
        def accept_all(**options):
            return options
    """
    write_files(tmp_path, {"net.py": source})
    options = {"rate": 1, "sizes": 8, "other": "x"}
    assert repr(load_plugin("net.py:create", options)()) == "(1.0, (8,))"
    assert load_plugin("net.py:accept_all", options)() == options
    with pytest.raises(UsageError, match=r"options\.is_deep is 'no', but must be like False"):
        load_plugin("net.py:create", {"is_deep": "no"})


def test_worker_imports_a_deleted_plugin_once_and_reports_its_line(tmp_path):
    source = """\
        import dataclasses

        @dataclasses.dataclass
        class Point:
            x: int

        def create(scale=1):
            def run(divisor):
                import lazy
                assert divisor >= 0
                return Point(lazy.divide(scale, divisor)), id(Point)
            return run
    """
    write_files(tmp_path, {"net.py": source, "lazy.py": "def divide(a, b):\n    return a / b"})
    closure = load_plugin("net.py:create", {"scale": 6})()
    for path in tmp_path.iterdir():
        path.unlink()
    with loky.ProcessPoolExecutor(1) as executor:
        first, second, *failures = (executor.submit(closure, value) for value in (2, 3, 0, -1))
        assert first.result()[0] == closure(2)[0]
        assert (second.result()[0].x, second.result()[1]) == (2, first.result()[1])
        assert [str(translate_error(failure.exception())) for failure in failures] == [
            f"{tmp_path}/lazy.py:2: ZeroDivisionError: division by zero",
            f"{tmp_path}/net.py:10: AssertionError",
        ]


def test_unpickled_plugin_is_equal_and_is_not_traced_again(tmp_path):
    source = """
        import flax.linen, flax.struct, jax
        TRACES = []

        @flax.struct.dataclass
        class State:
            x: float

        class Scale(flax.linen.Module):
            factor: float = 1.0
            def __call__(self, x):
                return self.factor * x

        @jax.jit
        def double(state):
            TRACES.append(1)
            return Scale(2.0).apply({}, state.x)

        create = lambda: lambda: double(State(3.0))
    """
    write_files(tmp_path, {"net.py": source})
    plugin = load_plugin("net.py:create", {})
    assert [pickle.loads(reduction.dumps(plugin()))() for _ in range(2)] == [6, 6]
    assert sys.modules[plugin.module_name].TRACES == [1]
    module_plugin = load_plugin("net.py:Scale", {"factor": 3, "name": "x"})
    assert module_plugin.keywords == {"factor": 3.0}
    copies = {pickle.loads(reduction.dumps(item)) for item in [plugin, module_plugin] * 2}
    assert copies == {plugin, module_plugin}
    assert module_plugin != load_plugin("net.py:Scale", {"factor": 4})
