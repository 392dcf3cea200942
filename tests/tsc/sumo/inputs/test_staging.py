import gzip
import hashlib
import socket
from xml.etree import ElementTree

import pytest

import tsc
from tests.helpers import read_directory_contents
from tests.tsc.sumo.single_junction import FLOWS, load_in_process, measure_trips, write_scenario
from tsc.sumo.inputs.input_files import compute_files_digest

END = "<end value='200'/>"
format_loop = '<inductionLoop id="{}" lane="left0A0_0" pos="9" period="60" file="{}"/>'.format


@pytest.fixture(scope="module")
def expected_trips(tmp_path_factory):
    trips = measure_trips(write_scenario(tmp_path_factory.mktemp("plain")))
    assert trips.throughput == 15
    return trips


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("declared", "encoding", "text"),
    [
        ("GBK", "gbk", "路口"),
        ("Shift_JIS", "shift_jis", "交差点"),
        ("Windows-31J", "cp932", "交差点①"),
        ("UTF-16", "utf-16", "路口"),
        ("UTF-16", "utf-16-be", "路口"),
        ("UTF-32", "utf-32", "路口"),
        ("ISO-8859-1", "latin-1", "Straße"),
        ("latin-1", "latin-1", "Straße"),
        ("utf-16", "utf-8", "路口"),  # as .NET's StringWriter saves it
    ],
)
def test_declared_encoding_applies_to_every_file(
    tmp_path, expected_trips, declared, encoding, text, compress
):
    sumocfg = write_scenario(tmp_path, f'<include href="{text}.xml"/>', options="", additional="")
    (tmp_path / f"{text}.xml").write_text(f"<routes>{FLOWS}</routes>")
    for path in list(tmp_path.iterdir()):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        body = content.decode().split("?>")[-1]
        encoded = f'<?xml version="1.0" encoding="{declared}"?><!-- {text} -->{body}'.encode(
            encoding
        )
        path.write_bytes(encoded if path == sumocfg else compress(encoded))
    assert measure_trips(sumocfg) == expected_trips


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<routes><!-- Straße --></routes>".encode("latin-1"), "rou.xml .* declared encoding"),
        (gzip.compress(b"<routes/>")[:-9], "rou.xml is a damaged gzip file"),
        (b'<routes><trip id="t" depart="1,5"/></routes>', "trip 't': '1,5' is not a time"),
        (b'<routes><include href="missing.xml"/></routes>', "missing.xml, which is not a file"),
    ],
)
def test_invalid_route_file_is_rejected(tmp_path, content, message):
    sumocfg = write_scenario(tmp_path)
    (tmp_path / "rou.xml").write_bytes(content)
    with pytest.raises(tsc.InputError, match=message):
        load_in_process(sumocfg)


def test_files_digest_hashes_each_file_and_then_its_includes(tmp_path):
    routes = '<!-- <include href="old.xml"/> --><include href="new.xml"/>'
    sumocfg = write_scenario(tmp_path, routes, additional=format_loop("d", "loop.xml"))
    (tmp_path / "old.xml").write_text("<routes>")
    (tmp_path / "new.xml").write_text(f"<routes>{FLOWS}</routes>")
    names = ("x.sumocfg", "net.xml.gz", "add.xml", "rou.xml", "old.xml", "new.xml")
    parts = [(tmp_path / name).read_bytes() for name in names]
    parts[1] = gzip.decompress(parts[1])
    expected = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts))
    assert load_in_process(sumocfg).files_digest == expected.hexdigest()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("padding", [0, 2**20 - 20], ids=["first-chunk", "chunk-boundary"])
def test_files_digest_covers_includes_in_any_encoding(tmp_path, encoding, padding):
    path, included_path = tmp_path / "rou.xml", tmp_path / "more.xml"
    text = f'<routes><!--{"x" * padding}--><include href="more.xml"/></routes>'
    path.write_text(text, encoding)
    included_path.write_text("<routes/>")
    digests = (hashlib.sha256(file.read_bytes()).digest() for file in (path, included_path))
    assert compute_files_digest([path]) == hashlib.sha256(b"".join(digests)).hexdigest()


@pytest.mark.parametrize("backend", ["libsumo", "traci"])
def test_socket_gui_and_exit_options_are_ignored(tmp_path, monkeypatch, expected_trips, backend):
    monkeypatch.setenv("LIBSUMO_GUI", "1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        address = f"127.0.0.1:{port}"
        options = f"""{END}
            <traci_server><remote-port value="{port}"/><num-clients v="2"/></traci_server>
            <output><summary>{address}</summary><fcd-output value="stderr"/></output>
            <C value="saved.sumocfg"/><save-template value="template.xml"/><version value="true"/>
            <gui_only><g value="missing.xml"/><demo value="true"/></gui_only>"""
        sumocfg = write_scenario(tmp_path, options=options, additional='<include href="d.xml"/>')
        (tmp_path / "d.xml").write_text(f"<additional>{format_loop('d', address)}</additional>")
        files = read_directory_contents(tmp_path)
        assert measure_trips(sumocfg, backend=backend) == expected_trips
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert read_directory_contents(tmp_path) == files


def test_scenario_outputs_are_saved_under_unique_names(tmp_path, expected_trips):
    options = f"""{END}<summary-output value="statistics.xml"/><queue-output value="tripinfo.xml"/>
        <fcd-output value="missing/fcd.xml.gz"/><emission-output value="roadjax.add.xml"/>"""
    additional = (
        format_loop("a", "a/loop.xml")
        + format_loop("s", "signals.xml")
        + '<include href="b/add.xml"/>'
    )
    directory = tmp_path / "TIME 12:30"
    sumocfg = write_scenario(directory, options=options, additional=additional)
    (directory / "b").mkdir()
    loops = format_loop("b", "loop.xml") + format_loop("shared", "../a/loop.xml")
    (directory / "b/add.xml").write_text(f"<additional>{loops}</additional>")
    files = read_directory_contents(directory)

    assert measure_trips(sumocfg, output_directory=tmp_path / "TIME") == expected_trips
    assert read_directory_contents(directory) == files
    roots = {
        path.name: ElementTree.fromstring(gzip.decompress(data) if path.suffix == ".gz" else data)
        for path, data in read_directory_contents(tmp_path / "TIME/0").items()
    }
    assert {name: root.tag for name, root in roots.items()} == {
        "tripinfo.xml": "tripinfos",
        "statistics.xml": "statistics",
        "signals.xml": "tlsStates",
        "statistics_2.xml": "summary",
        "tripinfo_2.xml": "queue-export",
        "fcd.xml.gz": "fcd-export",
        "roadjax.add.xml": "emission-export",
        **dict.fromkeys(("signals_2.xml", "loop.xml", "loop_2.xml"), "detector"),
    }
    assert {row.get("id") for row in roots["loop.xml"]} == {"a", "shared"}
    assert {row.get("id") for row in roots["loop_2.xml"]} == {"b"}


@pytest.mark.parametrize(("name", "expected_count"), [("frame", 3), ("NUL", 0)])
def test_vtk_output_is_written_only_to_the_output_directory(
    tmp_path, monkeypatch, name, expected_count
):
    sumocfg = write_scenario(tmp_path / "in", options=f"{END}<vtk-output value='{name}'/>")
    monkeypatch.chdir(sumocfg.parent)
    measure_trips(sumocfg, 3.0, output_directory=tmp_path)
    directories = [path.parent for path in tmp_path.rglob("*.vtp")]
    assert directories == [tmp_path / "0"] * expected_count


def test_copied_additional_file_resolves_relative_inputs(tmp_path, expected_trips):
    sign = '<variableSpeedSign id="v" lanes="left0A0_0" file="speeds.xml"/>'
    sumocfg = write_scenario(tmp_path, additional=sign + format_loop("d", "statistics.xml"))
    (tmp_path / "speeds.xml").write_text('<vss><step time="0" speed="3"/></vss>')
    assert measure_trips(sumocfg).travel_time_s > expected_trips.travel_time_s + 10
