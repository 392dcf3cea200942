"""The paper's Q-networks and their k-step update, in PyTorch, on random transitions.

Each junction has its own weights, as in the paper, and the graph is a dense matrix. One fused Adam
optimizer updates all networks. They run in a loop, under `vmap`, or under a compiled `vmap`.
"""

import copy
import os
from functools import partial
from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state
from torch.nn import functional

from benchmarks.timing import measure_warm_seconds, run_named_function

_TRANSITION_COUNT = 10_000


class QNetwork(nn.Module):
    def __init__(
        self, adjacency: Tensor, channels: list[int], hidden: list[int], phases: int
    ) -> None:
        super().__init__()
        self.adjacency = adjacency  # row-normalized, with self-loops
        self.graph = nn.ModuleList(nn.Linear(a, b, bias=False) for a, b in pairwise([2, *channels]))
        sizes = list(pairwise([len(adjacency) * channels[-1], *hidden]))
        self.value, self.advantages = (
            nn.Sequential(
                *(layer for pair in sizes for layer in (nn.Linear(*pair), nn.ReLU())),
                nn.Linear(hidden[-1], outputs),
                nn.Softplus(),
            )
            for outputs in (1, phases)
        )

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.graph:
            x = layer(self.adjacency @ x).relu()
        advantages = self.advantages(x.flatten(1))
        return self.value(x.flatten(1)) + advantages - advantages.mean(1, keepdim=True)


class LoopedNetworks(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([network(x) for network in self], 1)


class VmappedNetworks(nn.Module):
    def __init__(self, networks: list[nn.Module]) -> None:
        super().__init__()
        stacked, _ = stack_module_state(networks)
        self.names, self.weights = list(stacked), nn.ParameterList(stacked.values())
        self.apply_network = partial(functional_call, networks[0])

    def forward(self, x: Tensor) -> Tensor:
        weights = dict(zip(self.names, self.weights, strict=True))
        return torch.vmap(self.apply_network, (0, None), 1)(weights, x)


def time_updates(shape: dict, count: int) -> dict:
    """Returns the seconds that `count` updates take in each configuration."""
    torch.set_flush_denormal(True)  # as XLA does
    thread_counts = sorted({1, len(os.sched_getaffinity(0))})
    seconds_by_configuration = {}
    for mode, thread_count in product(("loop", "vmap", "compiled vmap"), thread_counts):
        torch.compiler.reset()
        torch.set_num_threads(thread_count)
        name = f"{mode}, threads={thread_count}"
        seconds_by_configuration[name] = _time_mode(shape, count, mode)
    return seconds_by_configuration


def _time_mode(shape: dict, count: int, mode: str) -> float:
    lanes, signals, phases, k = (shape[key] for key in ("lanes", "signals", "phases", "k"))
    adjacency = (torch.rand(lanes, lanes) < 2 / lanes) + torch.eye(lanes)
    arguments = (
        adjacency / adjacency.sum(1, keepdim=True),
        shape["channels"],
        shape["hidden"],
        phases,
    )
    container = LoopedNetworks if mode == "loop" else VmappedNetworks
    networks = container([QNetwork(*arguments) for _ in range(signals)])
    target_networks = copy.deepcopy(networks)
    optimizer = torch.optim.Adam(networks.parameters(), fused=True)
    states, costs = torch.rand(_TRANSITION_COUNT, lanes, 2), torch.rand(_TRANSITION_COUNT, signals)
    actions, discounts = (
        torch.randint(phases, (_TRANSITION_COUNT, signals)),
        0.6 ** torch.arange(k + 1),
    )

    def compute_loss(indices: Tensor) -> Tensor:
        with torch.no_grad():
            bootstrap_q = target_networks(states[indices + k]).amin(2)
            returns = discounts[:k] @ costs[indices[:, None] + torch.arange(k)]
        chosen_q = networks(states[indices]).gather(2, actions[indices, :, None])[..., 0]
        return signals * functional.huber_loss(chosen_q, returns + discounts[k] * bootstrap_q)

    loss_fn = torch.compile(compute_loss, disable=mode != "compiled vmap")

    def run_updates(count: int) -> None:
        for update in range(count):
            optimizer.zero_grad()
            loss_fn(torch.randint(_TRANSITION_COUNT - k, (shape["batch_size"],))).backward()
            optimizer.step()
            if update % 250 == 0:
                target_networks.load_state_dict(networks.state_dict())

    return measure_warm_seconds(run_updates, 20, count)


if __name__ == "__main__":
    run_named_function(globals())
