import pytest

from tsc.sumo.inputs.xml_stream import parse_nodes, read_definitions


@pytest.mark.parametrize("namespace", ["", ' xmlns="urn:sumo"'])
def test_definitions_are_complete_across_chunk_boundaries(tmp_path, namespace):
    path, vehicle_count = tmp_path / "rou.xml", 3000
    stops = '<stop lane="a_0" duration="5"/>' * 3
    vehicles = "\n".join(f'<vehicle id="{i}">{stops}</vehicle>' for i in range(vehicle_count))
    path.write_text(f"<routes{namespace}>{vehicles}</routes>")
    parsed = [(node.get("id"), len(node.findall("stop"))) for node in read_definitions(path)]
    assert parsed == [(str(i), 3) for i in range(vehicle_count)]


def test_comments_around_root_are_yielded_in_document_order(tmp_path):
    path = tmp_path / "rou.xml"
    path.write_text("<!--1--><!--2--><routes><!--3--><trip>4</trip></routes><!--5-->")
    assert [node.text for node in parse_nodes(path, keep_comments=True)] == list("12345")
    assert [node.text for node in parse_nodes(path)] == ["4"]
