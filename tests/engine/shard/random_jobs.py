"""Random networks with random legal shards, for property tests."""

import dataclasses
import math

from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from lockgrad.shard.requests import layers_of, main_op, operands
from tests.engine.shard.jobs import Job, Trainee
from tests.engine.specs.random_networks import AWKWARD_SIZES, random_networks

# A large epsilon keeps a gradient that is all rounding, as a bias's before a batch norm, from making a step.
OPTIMIZERS = [
    {"type": "lamb", "epsilon": 1e-2, "no_decay": ("*.bias",)},
    {"type": "sgd"},
    {"type": "momentum", "use_nesterov": True, "weight_decay": 0.1},
    {"type": "adam", "epsilon": 1e-2, "amsgrad": True},
    {"type": "adamw", "epsilon": 1e-2, "lazy_mode": True},
    {"type": "adamax", "epsilon": 1e-2},
    {"type": "adagrad", "epsilon": 1e-2},
    {"type": "adadelta"},
    {"type": "rmsprop", "epsilon": 1e-2, "centered": True, "momentum": 0.5},
]
CLIPS = [
    {"type": "global_norm", "clip_norm": 0.1},
    None,
    {"type": "norm", "clip_norm": 0.05},
    {"type": "value", "max": 0.02},
]


@st.composite
def legal_shard(draw, given_operands, devices):
    """Each cut divides its axis, and all of them together the devices."""
    sizes = {
        label: size
        for each in given_operands
        for label, size in zip(each.labels, each.node.shape, strict=True)
    }
    counts = {}
    for label in draw(st.permutations(list(sizes))):
        most = math.gcd(sizes[label], devices // math.prod(counts.values()))
        counts[label] = draw(st.sampled_from([count for count in range(most, 0, -1) if most % count == 0]))
    return [[counts[label] for label in each.labels] for each in given_operands]


@st.composite
def random_jobs(draw, devices):
    case = draw(random_networks(st.sampled_from([8, 12, 6, 24, 4]) | AWKWARD_SIZES))
    job = Job(
        case.trees,
        case.batch(0, "float64", rows=2 * case.rows),
        batch_sizes=(case.rows, draw(st.integers(1, case.rows))),
        optimizer=draw(st.sampled_from(OPTIMIZERS)),
        clip=draw(st.sampled_from(CLIPS)),
        strategy=draw(st.sampled_from(["semi_auto", "semi_auto", "auto", "data"])),
        split_optimizer=draw(st.booleans()),
        prebatched=draw(st.booleans()),
    )
    trainee = Trainee(job)
    layers = layers_of(trainee.step.trace(**trainee.inputs(0)))
    shards = {
        built.name: draw(legal_shard(operands(main_op(layers[built.name])), devices))
        for built in trainee.module.layers
        if hasattr(built.layer, "shard") and built.name in layers and draw(st.booleans())
    }
    return dataclasses.replace(job, shards=shards)


def draw_jobs(count, devices, number=0):
    """They are drawn beforehand, so that one start of the ranks serves them all."""
    jobs = []

    @seed(number * 100 + devices)
    @settings(max_examples=4 * count, phases=[Phase.generate], derandomize=False)
    @given(random_jobs(devices))
    def collect(job):
        jobs.append(job)

    collect()
    chosen = jobs[3::4]  # Neighbours are often variations of one job.
    return [job if place % 4 else _hardened(job) for place, job in enumerate(chosen)]


def _hardened(job):
    """With all that is hardest to split, which chance alone might leave out."""
    trees = [*job.trees[:-1], "batch_norm", "dropout", job.trees[-1]]
    return dataclasses.replace(job, trees=trees, optimizer=OPTIMIZERS[0], clip=CLIPS[0], strategy="semi_auto")
