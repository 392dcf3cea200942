"""Every setting of signal control, with its default."""

import math
from dataclasses import replace

from ml_collections import ConfigDict

from tsc.model_kinds import get_model_kind
from tsc.signals.timing import PROTOCOLS, Timing, round_up_to_step_ms

MAX_SEED = 2**31 - 1  # the largest seed that SUMO accepts
SYNTHETIC_SCENARIOS = "towns"  # the value of `scenario` that generates a network per episode
# Runs that differ only in these settings can train as one vmapped program.
VMAPPED_KEYS = (
    *("seed", "nfqi.learning_rate", "nfqi.weight_decay", "nfqi.discount"),
    *("nfqi.target_period", "nfqi.cost_scale"),
)


def default_config() -> ConfigDict:
    """Returns the paper's experiment, with our values for the settings that it does not state."""
    config = ConfigDict()
    config.task = "tsc"  # The task that the config belongs to.
    config.trackers = ()  # Services that also receive the metrics: `wandb` or `mlflow`.
    # Seed of the initial weights and the batches. Episodes have separate seeds.
    config.seed = 0
    # Where training episodes come from: `sumo`, or the batched `jax` simulator. Validation and
    # evaluation use SUMO in both cases.
    config.simulator = "sumo"
    config.algorithm = "nfqi"  # The learning algorithm: `nfqi`, `ppo` or a plug-in.
    # The path of a `.sumocfg`; `paper` for the paper's grid; `town:SEED` for one synthetic
    # scenario; or `towns` to pretrain on a new synthetic scenario in each episode.
    config.scenario = "paper"
    # Factor on the scenario's demand. The demand of `paper` is 0.5 vehicles/s.
    config.demand_scale = 1.0
    config.duration_s = 0.0  # Episode duration in seconds. 0 keeps the scenario's end time.
    # Signal timing rules: `safe`, `resco` or `paper`. Empty means `safe`, except that `gcnn`,
    # `fcnn` and the baselines use `paper` on the `paper` scenario.
    config.protocol = ""

    config.paper = paper = ConfigDict()  # The fixed-time plan of the `paper` scenario.
    paper.phase_s = 15.0  # Duration of each of the four phases in seconds, including its yellow.
    paper.yellow_s = 3.0  # Yellow duration in seconds. The default is netconvert's for 50 km/h.

    # The `towns` scenario, which generates a synthetic network and demand for each episode.
    config.towns = towns = ConfigDict()
    towns.decisions = 240  # Decisions per episode.
    towns.resco_share = 0.4  # Fraction of scenarios with RESCO-like timing. The rest use `safe`.
    # Fraction of scenarios with detector faults, where each kind has a rate of up to 0.15.
    towns.faulty_share = 0.25

    # Faults of the detectors on incoming lanes and pedestrian crossings.
    config.faults = faults = ConfigDict()
    faults.dead = 0.0  # Fraction of detectors that report nothing throughout an episode.
    faults.missing = 0.0  # Fraction of readings that are lost.
    # Fraction of readings with errors of about 50% and a false detection of a queued vehicle.
    faults.noisy = 0.0

    config.timing = timing = ConfigDict()  # Overrides of the protocol's signal timing.
    timing.decision_s = 0.0  # Seconds between decisions. 0 keeps the protocol's value.
    # Minimum green of every phase in seconds. Under `safe`, a program's `minDur` can be longer.
    # 0 keeps the protocol's value.
    timing.min_green_s = 0.0
    # Maximum red for a waiting vehicle or pedestrian in seconds. 0 keeps the protocol's value.
    timing.max_red_s = 0.0
    # Maximum red extension in seconds, applied while vehicles are still in the junction. 0 keeps
    # the protocol's value.
    timing.extension_s = 0.0
    # Yellow duration in seconds, for `resco` only: the other protocols read it from the scenario.
    # 0 keeps the protocol's value.
    timing.yellow_s = 0.0

    config.sumo = sumo = ConfigDict()  # How SUMO is run.
    # `libsumo`, or `traci`, which is much slower but can run any SUMO executable.
    sumo.backend = "libsumo"
    sumo.binary = "sumo"  # The executable that `traci` starts: `sumo`, `sumo-gui` or a path.
    sumo.workers = 0  # Number of simulation processes. 0 uses every core.

    config.jax = jax = ConfigDict()  # Training in the JAX simulator.
    # Each departure in a training episode is shifted by a uniform sample from ± this many seconds.
    jax.departure_jitter_s = 120.0
    # The demand of each training episode is multiplied by a uniform sample from 1 ± this value.
    jax.demand_spread = 0.1
    # The driver parameters of each training episode are multiplied by samples from 1 ± this value.
    jax.driver_spread = 0.1
    jax.sumo_rounds = 0  # The number of final rounds that collect in SUMO instead, to fine-tune.

    config.replay = replay = ConfigDict()  # The training episodes.
    # Directory of a replay dataset from `roadjax tsc collect`, which replaces the other `replay`
    # settings. Empty collects a dataset.
    replay.path = ""
    # Behavior policy of the initial dataset: a built-in controller's name or a run directory.
    replay.controller = "fixed"
    # Number of episodes in the initial dataset. With 0, the first round uses `round_episodes`
    # episodes of the untrained controller.
    replay.episodes = 1200
    # Probability that a decision in the initial dataset is replaced by a random phase.
    replay.exploration = 0.0
    replay.seed = 1_000_000  # Seed of the first episode. Later episodes count up from it.
    # Episodes that the learned controller adds between rounds. 0 trains offline.
    replay.round_episodes = 0
    # Probability of a random phase in the episodes that are added between rounds.
    replay.round_exploration = 0.05
    # Maximum total number of episodes, after which rounds only update. 0 sets no limit.
    replay.most_episodes = 0
    # The replay buffer keeps this many of the latest episodes. 0 keeps all of them.
    replay.capacity = 0

    config.model = model = ConfigDict()  # The Q-network.
    # `gcnn`, the paper's graph network; `fcnn`, its variant with dense first layers; `shared`, one
    # network for every signal; or a plug-in.
    model.kind = "gcnn"
    # The inputs of each lane, for `shared` and plug-in networks: `zones` or a plug-in.
    model.observation = "zones"
    # Initial weights of a `shared` or plug-in network: `pretrained`, or a run's `weights.npz`. For
    # `shared`, they determine the settings below. Empty initializes at random.
    model.weights = ""
    model.dueling = True  # Whether Q is the sum of a value branch and an advantage branch.
    model.width = 32  # Hidden units per lane, for `shared`.
    model.messages = 1  # Rounds of message passing, for `shared`.
    # Seconds subtracted from a zone's cost for each vehicle that leaves it, in the `delay` cost.
    model.passing_bonus_s = 20.0
    # Channels per lane in each graph layer of `gcnn`. `fcnn` has the same number of dense layers.
    model.channels = (4, 4)
    # The lanes that each lane aggregates in `gcnn`: `upstream`, `downstream` or `both`.
    model.neighbours = "upstream"
    model.hidden = (51, 25)  # Units in each layer of a branch of the head, for `gcnn` and `fcnn`.
    model.queue_scale = 2.0  # Divisor of queue lengths in vehicles, for `gcnn` and `fcnn`.

    config.cost = cost = ConfigDict()  # What training minimizes. The metrics do not depend on it.
    # `waiting-time`, the paper's cost; `delay`, each zone's time loss minus an outflow bonus;
    # or a plug-in. Empty means `waiting-time` for `gcnn` and `fcnn`, and otherwise `delay`.
    cost.kind = ""
    cost.pedestrian_weight = 0.4  # Weight of a pedestrian's delay. A vehicle's weight is 1.
    # Mean queue, in vehicles, above which a lane is congested. `delay` multiplies the lane's bonus
    # by 1 + its congestion - the worst congestion downstream, and by at least 1.
    cost.congestion_threshold = 3.0
    cost.congestion_slope = 1.5  # Congestion per vehicle above the threshold.
    cost.max_congestion = 7.0  # Upper limit of a lane's congestion. 0 gives a constant bonus.

    # Neural fitted Q-iteration (NFQI). PPO and plug-in algorithms receive these settings too.
    config.nfqi = nfqi = ConfigDict()
    nfqi.updates = 20_000  # Total number of gradient updates.
    nfqi.k = 3  # Number of logged costs in an n-step target.
    nfqi.discount = 0.6  # Discount factor per 5 s, less than 1.
    # Transitions per batch. For `shared` on one scenario, each signal counts as a transition.
    nfqi.batch_size = 64
    nfqi.learning_rate = 1e-3  # Initial learning rate of Adam, with a cosine decay to zero.
    # A network with fewer signals than this gives less data, so its learning rate is multiplied by
    # its signal count divided by this number. 0 never reduces the rate.
    nfqi.full_rate_signals = 0
    nfqi.weight_decay = 0.0  # Decoupled weight decay, as in AdamW.
    nfqi.target_period = 250  # Updates between copies to the target network.
    # Double Q-learning: whether the trained network, and not the target network, selects the phase
    # that a target bootstraps from.
    nfqi.double_q = False
    # Weight of the penalty of conservative Q-learning (CQL), which raises the cost of the phases
    # that the dataset did not choose. 0 disables it.
    nfqi.cql_weight = 0.0
    nfqi.cost_scale = 50.0  # Divisor of costs, in vehicle-seconds.
    # Updates per round. Each round ends with a checkpoint and a point on the learning curve.
    nfqi.round_updates = 1000
    # In online training, the number of rounds for each checkpoint and point on the learning curve.
    # In the JAX simulator, these rounds are one jitted call.
    nfqi.checkpoint_rounds = 1

    # Proximal policy optimization (PPO). Each round collects `replay.round_episodes` episodes, and
    # makes `nfqi.round_updates` updates on batches from those alone.
    config.ppo = ppo = ConfigDict()
    ppo.clip = 0.2  # The probability ratio is clipped to 1 ± this value.
    ppo.gae_lambda = 0.8  # λ of generalized advantage estimation, per decision, from 0 to 1.
    ppo.entropy_weight = 0.01  # Weight of the entropy bonus.
    ppo.value_weight = 1.0  # Weight of the value loss.
    ppo.max_gradient_norm = 0.5  # Gradients are clipped to this global norm.
    ppo.temperature = 0.3  # The logits are the network's outputs divided by minus this value.

    config.policy = policy = ConfigDict()  # The controller under study.
    # Empty trains a controller. A built-in controller's name, a run directory or a plug-in is
    # evaluated without training.
    policy.controller = ""
    # The decision rules of that controller: any of `gridlock`, `crossing`, `stall`, `spillback`,
    # `aging` and `hysteresis`, and plug-ins. `default` stands for its own. The baselines of
    # `evaluation.baselines` always keep theirs.
    policy.rules = ("default",)

    # The rule that masks phases which end the greens of two conflicting vehicles in a junction.
    policy.gridlock = gridlock = ConfigDict()
    gridlock.slow_speed_fraction = 0.5  # A vehicle is slow below this fraction of the speed limit.
    gridlock.blocked_waiting_time_s = 15.0  # A vehicle that has waited this long is ignored.
    gridlock.timeout_s = 90.0  # Green time in seconds after which the rule masks nothing.

    # The rule that masks phases which open a crossing in front of a turning vehicle.
    policy.crossing = crossing = ConfigDict()
    crossing.yielding_speed_mps = 1.0  # A slower vehicle inside a junction counts as turning.

    # The rule that restricts a stalled signal to its program's next phase.
    policy.stall = stall = ConfigDict()
    stall.waiting_time_s = 60.0  # Minimum waiting time of a vehicle at a stalled signal.
    stall.outflow_per_s = 0.01  # A stalled signal discharges fewer vehicles per second than this.
    stall.green_time_s = 5.0  # Minimum green time of a stalled signal, in seconds.

    # The rule that prevents spillback in both directions between two closely spaced signals.
    policy.spillback = spillback = ConfigDict()
    spillback.max_road_length_m = 30.0  # The rule applies to roads that are shorter than this.
    spillback.lane_capacity = 1.0  # Queue in vehicles at which such a road spills back.
    # If every choice spills back, the tolerated queue above the minimum, in vehicles.
    spillback.risk_margin = 0.5
    # Fraction of through traffic that changes into a turn bay that no link leads into.
    spillback.lane_change_fraction = 0.25
    # Zone cells per second of the decision interval whose vehicles can arrive: 130 m in 10 s.
    spillback.cells_per_s = 0.6

    # The rule that increases the weight of a zone's delay with its longest waiting time.
    policy.aging = aging = ConfigDict()
    aging.threshold_s = 20.0  # Waiting time in seconds up to which the weight is 1.
    aging.interval_s = 30.0  # Additional waiting time in seconds that adds 1 to the weight.
    aging.max_increase = 6.0  # Maximum that is added to the weight.

    # The rule that keeps the current phase unless another has a sufficiently lower cost.
    policy.hysteresis = hysteresis = ConfigDict()
    # The saving that a switch requires, in the controller's unit of cost: `nfqi.cost_scale` for a
    # Q-network, and vehicles for `max-wave` and `max-pressure`.
    hysteresis.threshold = 0.03

    config.validation = validation = ConfigDict()  # The learning curve.
    validation.episodes = 10  # Validation episodes after each round. 0 skips validation.
    validation.seed = 500_000  # Seed of the first validation episode.

    config.tuning = tuning = ConfigDict()  # The search for the `tuned` fixed-time plan.
    tuning.episodes = 10  # Episodes per candidate plan.
    tuning.seed = 700_000  # Seed of the first tuning episode.

    config.evaluation = evaluation = ConfigDict()  # The final comparison with the baselines.
    evaluation.episodes = 20  # Episodes per controller. 0 skips the evaluation.
    evaluation.seed = 0  # Seed of the first evaluation episode.
    # The controllers to compare with: built-in names or run directories.
    evaluation.baselines = ("fixed", "tuned", "actuated", "max-pressure", "max-wave")
    # Values of `demand_scale` at which to repeat the evaluation, without retraining or retuning.
    evaluation.demand_scales = ()

    # The settings of plug-ins. This section accepts any key, and each plug-in receives the keys
    # that its signature names.
    config.options = ConfigDict()
    config.lock().options.unlock()
    return config


def get_seeds(section: ConfigDict) -> range:
    """Returns the episode seeds of a section such as `config.evaluation`."""
    return range(section.seed, section.seed + section.episodes)


def compute_replay_seeds(config: ConfigDict) -> range:
    """Returns the seeds of the initial dataset, then those of the episodes added between rounds."""
    replay = config.replay
    round_count = math.ceil(config.nfqi.updates / config.nfqi.round_updates)
    added_count = (round_count - min(replay.episodes, 1)) * replay.round_episodes
    if replay.most_episodes:
        added_count = min(added_count, max(replay.most_episodes - replay.episodes, 0))
    return range(replay.seed, replay.seed + replay.episodes + added_count)


def is_online(config: ConfigDict) -> bool:
    """Returns whether a run trains as a `tsc.OnlineExperiment`, which stores no episodes."""
    replay = config.replay
    needs_ring = config.simulator == "jax" or replay.capacity > 0 or replay.episodes == 0
    return needs_ring and replay.round_episodes > 0 and not replay.path


def resolve_protocol(config: ConfigDict) -> str:
    """Returns `config.protocol`, or the default for the scenario and model if it is empty."""
    is_paper_setup = (
        config.scenario == "paper" and not get_model_kind(config.model.kind).reads_zones
    )
    return config.protocol or ("paper" if is_paper_setup else "safe")


def resolve_timing(config: ConfigDict, step_ms: int) -> Timing:
    """Returns the protocol's timing with the overrides in `config.timing`.

    Args:
        config: A signal-control config.
        step_ms: The simulation step. `decision_s` is rounded up to a multiple of it.
    """
    overrides = {name: value for name, value in config.timing.items() if value}
    timing = replace(PROTOCOLS[resolve_protocol(config)], **overrides)
    return replace(timing, decision_s=round_up_to_step_ms(timing.decision_s, step_ms) / 1000)
