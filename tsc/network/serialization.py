"""A network as a JSON file, for use without SUMO."""

from pathlib import Path

import msgspec

from tsc.errors import InputError, require_format
from tsc.network.road_network import Network

FORMAT = 1


def write_network(path: str | Path, network: Network) -> None:
    """Writes `network` to the JSON file at `path`."""
    Path(path).expanduser().write_bytes(msgspec.json.encode({"format": FORMAT, "network": network}))


def read_network(path: str | Path) -> Network:
    """Returns the network that `roadjax tsc inspect --save` or `write_network` wrote."""
    try:
        fields = msgspec.json.decode(Path(path).expanduser().read_bytes(), type=dict)
        require_format(path, "network", fields["format"], FORMAT)
        return msgspec.convert(fields["network"], Network)
    except KeyError, msgspec.DecodeError:
        raise InputError(f"{path} is not a network from `roadjax tsc inspect --save`") from None
