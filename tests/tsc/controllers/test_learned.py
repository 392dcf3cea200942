import pickle
from dataclasses import replace

import tsc
from tests.helpers import build_toy_network
from tsc.cache_keys import compute_controller_digest
from tsc.signals.timing import PROTOCOLS


def test_policy_rebinds_to_another_network_and_keeps_its_pickle_and_digest():
    network = build_toy_network()
    controller = tsc.pretrained(network, PROTOCOLS["safe"])
    pickle_size, digest = len(pickle.dumps(controller)), compute_controller_digest(controller)
    for signals in (network.signals, network.signals[:1]):
        roadside = tsc.Roadside(replace(network, signals=signals), controller)
        outputs = roadside.step({lane: [] for lane in roadside.lanes})
        assert list(outputs) == [signal.name for signal in signals]
    assert len(pickle.dumps(controller)) == pickle_size
    assert compute_controller_digest(controller) == digest
