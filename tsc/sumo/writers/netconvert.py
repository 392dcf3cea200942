"""Runs netconvert, which builds a SUMO network from plain XML."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tsc.errors import SimulationError
from tsc.scenarios.xml_files import write_xml
from tsc.sumo.outputs.validation import require_complete_xml
from tsc.sumo.runtime.installation import find_executable, parse_error_log


def run_netconvert(
    output_path: Path, plain_network: Mapping[str, Element], options: Mapping[str, object]
) -> Path:
    """Writes a network file and returns `output_path`. Equal arguments give identical bytes.

    Args:
        output_path: A path that ends in `.net.xml`. The plain XML files are written beside it.
        plain_network: The root element for each input file type, such as "node" and "edge".
        options: Further netconvert options, by name without the leading dashes.
    """
    command = [find_executable("netconvert"), f"--output-file={output_path.name}"]
    command += [f"--{name}={value}" for name, value in options.items()]
    for file_type, root in plain_network.items():
        input_path = output_path.with_name(output_path.name.replace(".net.", f".{file_type}."))
        command.append(f"--{file_type}-files={write_xml(input_path, root).name}")
    process = subprocess.run(
        command, cwd=output_path.parent, capture_output=True, text=True, check=False
    )
    if process.returncode:
        raise parse_error_log(process.stderr) or SimulationError("netconvert crashed")
    # Rewriting the file drops netconvert's header comment, which has a timestamp.
    return write_xml(output_path, ElementTree.parse(require_complete_xml(output_path)).getroot())
