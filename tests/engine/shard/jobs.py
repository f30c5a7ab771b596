"""Training a network for a few steps, on one device or on several."""

from dataclasses import dataclass, field

import numpy as np

from lockgrad import Tensor
from lockgrad.core.context import default_float, no_grad
from lockgrad.core.random import keyed
from lockgrad.core.tensor import take
from lockgrad.nn.functional import cross_entropy
from lockgrad.optim import GradClip, Optimizer
from lockgrad.shard import Machine, Partition
from lockgrad.step import Settings, Step
from tests.engine.specs.building import network


@dataclass(frozen=True)
class Job:
    """A classifier of `x`. Its batches are rows of `data`, or with `prebatched` are given to the step."""

    trees: list
    data: dict
    batch_sizes: tuple
    optimizer: dict = field(default_factory=lambda: {"type": "momentum"})
    clip: dict | None = None
    strategy: str = "semi_auto"
    shards: dict = field(default_factory=dict)
    split_optimizer: bool = False
    machine: Machine = field(default_factory=Machine)
    mode: str = "graph"
    prebatched: bool = False


class Trainee:
    def __init__(self, job, devices=None):
        self.job = job
        self.data = {name: Tensor(array, name=name) for name, array in job.data.items()}
        with default_float(np.float64):
            self.module = network(
                job.trees, {name: each[: job.batch_sizes[0]] for name, each in job.data.items()}
            )
            clip = job.clip and _made(GradClip, job.clip)
            self.optimizer = _made(Optimizer, job.optimizer, grad_clip=clip, lr=0.01).over(self.module)
        self.partition = devices and Partition(
            job.strategy,
            devices,
            tensors=self.module.named_tensors(),
            optimizers=[self.optimizer],
            shards=job.shards,
            split_optimizer=job.split_optimizer,
            machine=job.machine,
        )
        settings = Settings(mode=job.mode if devices else "eager", partition=self.partition)
        self.step, self.validation = Step(self._update, settings), Step(self._measure, settings)

    def inputs(self, number):
        """Of the step with this number, counted from 0."""
        count = len(self.job.data["y"])
        rows = np.random.default_rng(number).permutation(count)[: self.job.batch_sizes[number]]
        batch = {name: each[rows] for name, each in self.job.data.items()} if self.job.prebatched else None
        return {"number": number + 1, **(batch or {"rows": rows})}

    def plan(self, number=0):
        return self.partition.plan(self.step.trace(**self.inputs(number)))

    def state(self):
        tensors = self.module.named_tensors() | self.optimizer.named_tensors()
        whole = self.partition.rows if self.partition else Tensor.numpy
        return {name: np.array(whole(tensor)[()]) for name, tensor in tensors.items()}

    def train(self):
        """The losses, the last weights' scores on a batch, and all the state."""
        losses = [self.step(**self.inputs(number))["loss"] for number in range(len(self.job.batch_sizes))]
        return {"losses": np.array(losses), **self.validation(**self.inputs(0)), **self.state()}

    def _fields(self, inputs):
        if self.job.prebatched:
            return inputs
        return {name: take(whole, inputs["rows"]) for name, whole in self.data.items()}

    def _update(self, number, **inputs):
        fields = self._fields(inputs)
        self.optimizer.zero_grad()
        with default_float(np.float64), keyed(0, number):
            loss = cross_entropy(self.module.train()(**fields), fields["y"])
        loss.backward()
        self.optimizer.step()
        return {"loss": loss}

    def _measure(self, number, **inputs):
        with default_float(np.float64), no_grad():
            scores = self.module.eval()(**self._fields(inputs))
        return {"scores": scores, "guesses": scores.argmax()}


def _made(family, keys, **more):
    return family.types[keys["type"]](**{key: keys[key] for key in keys.keys() - {"type"}}, **more)


def train_each(communicator, jobs):
    """For each job: its results, and the calls and bytes that this rank sent in its first step."""
    from tests.engine.shard.traffic import counted

    outcomes = []
    for job in jobs:
        trainee = Trainee(job, communicator.size)
        trainee.partition.join(communicator)
        with counted() as traffic:
            trainee.step(**trainee.inputs(0))
            sent = traffic.calls, traffic.bytes
            outcomes.append((trainee.train(), sent))
    return outcomes


def check_outcomes(job, outcomes):
    """Given each rank's: all hold one device's results, and the first step sent what its plan says."""
    alone = Trainee(job)
    alone.step(**alone.inputs(0))
    expected = alone.train()
    for found, _ in outcomes:
        assert found.keys() == expected.keys()
        for name, values in found.items():
            np.testing.assert_allclose(
                values, expected[name], rtol=1e-7, atol=1e-9, err_msg=f"{name} in {job}"
            )
            np.testing.assert_array_equal(values, outcomes[0][0][name], err_msg=f"{name} in {job}")
    plan = Trainee(job, len(outcomes)).plan()
    calls, sent = np.max([traffic for _, traffic in outcomes], axis=0)
    planned = sum(each.repeats for each in plan.collectives)
    if any(each.in_branch for each in plan.collectives):
        assert calls <= planned and sent <= plan.bytes_per_step + 0.5, job
    else:
        assert calls == planned and abs(sent - plan.bytes_per_step) <= 0.5, job
