"""The referee: a float64 step, and how far from it rounding can take each element."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lockgrad.core.dtypes import FLOAT64, Array, Spec
from lockgrad.core.tracing import Node
from lockgrad.graph.program import Indexed
from lockgrad_cli.config import JobConfig, Parallel
from lockgrad_cli.data import Dataset
from lockgrad_cli.job.compare.exposed import GRADIENT, ExposedStep, in_layer
from lockgrad_cli.job.compare.rounding import Reruns, Values
from lockgrad_cli.job.compare.sides import Snapshot, Tensors
from lockgrad_cli.job.training import Training

PLAIN_ROUNDING = 128
"""In epsilons of what the step changed: a distance so small that no rerun is needed to explain it."""

MOST_RERUNS = 24
"""A rerun falls on the other side of a kink about half of the time, so that many all but never miss it."""

MARGIN = 2
"""A side may be this many times as far from the float64 step as the furthest rerun."""

_COPIES_OF_A_RUN = 10
"""In memory at once: two sides, their snapshots before and after a step, and the referee's wider arrays."""

_FLUSHED_TERMS = 1024
"""Static mode takes denormal numbers for zero, and a sum may lose many of them."""


@dataclass(frozen=True)
class Ruling:
    """On a tensor in which a side is further from the float64 step than rounding explains."""

    elements: int
    """How many are."""
    place: int
    """The flat index of the one that is furthest out."""
    expected: float
    allowed: float
    wrong: tuple[bool, ...]
    """For each side, whether it is out at that place."""


class Referee:
    """Judges the steps of one job. It runs them on NumPy, whatever the job's mode and devices."""

    def __init__(self, config: JobConfig, dataset: Dataset, *, exposed: bool = False) -> None:
        plain = dataclasses.replace(config, mode="graph", device="cpu", parallel=Parallel())
        self.training = Training(plain, dataset)
        self._step = ExposedStep(self.training) if exposed else self.training.step
        self._state = self.training.state()
        self._reruns: dict[tuple[Spec, ...], Reruns] = {}

    @property
    def comparison_bytes(self) -> int:
        """About the memory that a comparison of this job takes."""
        return _COPIES_OF_A_RUN * sum(tensor.spec.nbytes for tensor in self._state.values())

    def rule(self, before: Snapshot, rate: float, sides: Sequence[Tensors]) -> dict[str, Ruling]:
        """Rulings against what two sides made of the step after `before`, in the order of computation."""
        places = {name: np.flatnonzero(unequal(*(side[name] for side in sides))) for name in sides[0]}
        if not any(map(len, places.values())):
            return {}
        reruns, given = self._step_after(before, rate)
        nodes, exact = self._results(reruns), reruns.in_float64(given)
        disputes = {}
        for name in filter(lambda name: name in places and len(places[name]), nodes):
            start, expected = before.tensors.get(name), exact[nodes[name]]
            disputes[name] = _Dispute(places[name], [side[name] for side in sides], expected, start)
        for number in range(MOST_RERUNS):
            if not (disputes := {name: each for name, each in disputes.items() if len(each.places)}):
                break
            rerun = reruns.misrounded(given, number)
            for name, dispute in disputes.items():
                dispute.admit(rerun[nodes[name]])
        return {name: dispute.ruling() for name, dispute in disputes.items() if len(dispute.places)}

    def layer_of(self, name: str) -> str | None:
        """The layer that a tensor of the state, or an output of a step already judged, belongs to."""
        owner = name.removesuffix(GRADIENT).partition("/")[2] or name.removesuffix(GRADIENT)
        for candidate in (owner, owner.rpartition(".")[0]):  # An optimizer's tensor adds a part to the name.
            if f"model/{candidate}" in self._state:
                return candidate.rpartition(".")[0] or None
        nodes = (reruns.graph.outputs.get(name) for reruns in self._reruns.values())
        return next((node.scope for node in nodes if node and in_layer(node)), None)

    def _step_after(self, before: Snapshot, rate: float) -> tuple[Reruns, Values]:
        series = self.training.step_inputs(before.steps_done, np.array([rate]))
        inputs = {
            name: np.asarray(each.array[each.order[0]] if isinstance(each, Indexed) else each[0])
            for name, each in series.items()
        }
        specs = {name: Spec(array.shape, array.dtype) for name, array in inputs.items()}
        if (key := tuple(specs.values())) not in self._reruns:
            self._reruns[key] = Reruns(self._step.trace(**specs))
        graph = self._reruns[key].graph
        loaded = {tensor: before.tensors[name] for name, tensor in self._state.items()}
        given = {node: inputs[name] for name, node in graph.inputs.items()}
        given |= {node: each.array for each, node in graph.states.items() if each not in loaded}
        given |= {node: loaded[each] for each, node in graph.states.items() if each in loaded}
        return self._reruns[key], given

    def _results(self, reruns: Reruns) -> dict[str, Node]:
        graph = reruns.graph
        named = graph.outputs | {
            name: graph.updates[tensor] for name, tensor in self._state.items() if tensor in graph.updates
        }
        positions = {node: position for position, node in enumerate(graph.nodes)}
        return dict(sorted(named.items(), key=lambda item: positions[item[1]]))


class _Dispute:
    """The elements of one tensor on which the sides differ, for as long as nothing explains them."""

    def __init__(self, places: Array, sides: list[Array], expected: Array, start: Array | None) -> None:
        self.places, self._expected = places, _at(expected, places)
        self._distances = np.array([distance(_at(side, places), self._expected) for side in sides])
        self._least = np.zeros(len(places))
        if sides[0].dtype.kind == "f":
            change = np.abs(self._expected - (0 if start is None else _at(start, places)))
            coarsest = min((side.dtype for side in sides), key=lambda dtype: dtype.itemsize)
            self._least = _plain_rounding(self._expected, change, np.finfo(coarsest))
        self._allowed = self._least
        self._drop_explained()

    def admit(self, rerun: Array) -> None:
        """Allow what this rerun shows that rounding can do. If it overflows, that excuses only the same."""
        scatter = distance(_at(rerun, self.places), self._expected)
        overflowed = np.isinf(scatter)
        self._distances[np.isinf(self._distances) & overflowed] = 0
        self._allowed = np.maximum(self._allowed, self._least + MARGIN * np.where(overflowed, 0, scatter))
        self._drop_explained()

    def ruling(self) -> Ruling:
        worst = int(np.argmax(self._distances.max(axis=0) - self._allowed))
        wrong = tuple(bool(each > self._allowed[worst]) for each in self._distances[:, worst])
        expected, allowed = float(self._expected[worst]), float(self._allowed[worst])
        return Ruling(len(self.places), int(self.places[worst]), expected, allowed, wrong)

    def _drop_explained(self) -> None:
        kept = np.flatnonzero(self._distances.max(axis=0) > self._allowed)
        self.places, self._expected = self.places[kept], self._expected[kept]
        self._least, self._allowed = self._least[kept], self._allowed[kept]
        self._distances = self._distances[:, kept]


@np.errstate(all="ignore")
def _plain_rounding(expected: Array, change: Array, precision: "np.finfo[np.floating]") -> Array:
    """The result's own rounding, the referee's, and a little of what was added to get there."""
    size = np.abs(expected)
    last_place = np.spacing(size.astype(precision.dtype)).astype(FLOAT64) / 2 + 2 * np.spacing(size)
    allowed = last_place + PLAIN_ROUNDING * float(precision.eps) * change
    return np.asarray(np.nan_to_num(allowed, posinf=0) + _FLUSHED_TERMS * float(precision.tiny))


def _at(array: Array, places: Array) -> Array:
    return np.asarray(np.ravel(array)[places], FLOAT64)


def unequal(first: Array, second: Array) -> Array:
    """Where two arrays differ. NaN and the infinities all count as one value: no number."""
    return np.asarray((first != second) & (np.isfinite(first) | np.isfinite(second)))


@np.errstate(all="ignore")
def distance(first: Array, second: Array) -> Array:
    apart = np.abs(np.subtract(first, second, dtype=FLOAT64))
    if np.isfinite(apart).all():
        return np.asarray(apart)
    return np.where(unequal(first, second), np.where(np.isnan(apart), np.inf, apart), 0)
