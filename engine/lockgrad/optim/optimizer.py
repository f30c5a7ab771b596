"""`Optimizer`: weight decay, clipping, freezing and sparse gradients around each algorithm's update rule."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any, ClassVar, Literal, Self

from lockgrad.component import Component, NonNegative
from lockgrad.core.autograd import SparseGradient
from lockgrad.core.context import changed, context, no_grad
from lockgrad.core.functions import zeros
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Gradient, Tensor, take
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import FLOAT64, INT64, Spec
from lockgrad.messages import choices
from lockgrad.nn.module import Module
from lockgrad.nn.patterns import path_names, pick
from lockgrad.optim.clipping import GradClip

Parameters = Module | Mapping[str, Tensor] | Iterable[Tensor]
Slots = dict[str, Tensor]


@dataclass(frozen=True)
class StepInfo:
    """What an update rule knows besides the tensors of its parameter."""

    rate: Tensor
    count: Tensor
    """The parameter's updates so far, this one included."""
    decay: float
    """This parameter's weight decay."""

    def correction(self, beta: float) -> Tensor:
        """1/(1 - beta^t). It is worked out in float64, since the difference is small."""
        return 1 / (1 - beta ** self.count.astype(FLOAT64))


@dataclass
class Optimizer(Component):
    """The rule that turns gradients into new weights."""

    parameters: InitVar[Parameters] = ()
    _: KW_ONLY
    lr: InitVar[float | None] = None
    learning_rate: NonNegative = 0.001
    """The step size; `lr` is the same key. A scheduler starts from it."""
    grad_clip: GradClip | None = None
    """A limit on the gradients."""
    no_decay: tuple[str, ...] = ()
    """Layers or parameters that weight decay leaves alone, by name or by pattern, such as `bias`."""
    unique: bool = True
    """Sum a sparse gradient's repeated ids before the update. The result is the same either way."""
    target: Literal["device", "cpu"] = "device"
    """With `cpu`, a GPU leaves sparse and host embeddings, and their state, to the host to update."""

    decouples_decay: ClassVar[bool] = False
    """Whether the rule applies the decay itself. If not, the decay is added to the gradient."""

    def initial_state(self) -> dict[str, float]:
        """The tensors that the rule keeps for each parameter, with the number that first fills each."""
        return {}

    def rule(self, weight: Tensor, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
        """The new weight. It replaces the entries of `state` with their new values."""
        raise NotImplementedError

    @property
    def decay(self) -> float:
        raise NotImplementedError

    def skips_absent_rows(self, decay: float) -> bool:
        """Whether a sparse update may leave alone the rows that are not in the batch."""
        return False

    def __post_init__(self, parameters: Parameters, lr: float | None) -> None:
        if lr is not None:
            self.learning_rate = lr
        self._parameters = dict(_by_name(parameters))
        # A list's tensors are keyed by position, and `Module.parameters` has told each its path.
        is_listed = not isinstance(parameters, Module | Mapping)
        self._names = {
            key: path_names(each.name if is_listed and each.name else key)
            for key, each in self._parameters.items()
        }
        self._check_arguments()
        self._spared = self._picked_by_no_decay()
        self._states: dict[str, Slots] = {name: {} for name in self._parameters}
        self._skipped: dict[str, Tensor] = {}
        """For a parameter that has been frozen, how many steps it missed."""
        for name in self.trained:
            self._state_of(name)
        self._count = Tensor(0, INT64)
        self._rate = Tensor(self.learning_rate, FLOAT64)

    def __setattr__(self, name: str, value: Any) -> None:
        """Check an argument that is set between steps, as the constructor would."""
        if "_rate" not in vars(self) or name.startswith("_"):
            vars(self)[name] = value
        elif name in (arguments := [field.name for field in dataclasses.fields(self)]) or name == "lr":
            self._change("learning_rate" if name == "lr" else name, value)
        elif type(self).__module__.startswith("lockgrad.") and not hasattr(self, name):
            raise ArgumentError(
                name, f"{type(self).__name__} has no such argument; {choices(name, arguments)}"
            )
        else:
            super().__setattr__(name, value)

    def _change(self, name: str, value: Any) -> None:
        if context.trace is not None:
            raise ArgumentError(name, "must be set outside the compiled step, between its calls")
        before = dict(vars(self))
        vars(self)[name] = value
        try:
            self._check_arguments()
            if name == "no_decay":
                self._spared = self._picked_by_no_decay()
        except ArgumentError:
            vars(self).update(before)
            raise
        if name == "learning_rate":
            self._rate.assign(value)

    def _check_arguments(self) -> None:
        patterns = self.no_decay
        if not isinstance(patterns, tuple):
            vars(self)["no_decay"] = (patterns,) if isinstance(patterns, str) else tuple(patterns)
        super().__post_init__()

    def _picked_by_no_decay(self) -> frozenset[str]:
        # Without parameters it only holds arguments, as a config's optimizer does.
        return frozenset(pick(self.no_decay, self._names, "no_decay") if self._parameters else ())

    @property
    def trained(self) -> dict[str, Tensor]:
        """The parameters that are not frozen at this moment."""
        return {name: each for name, each in self._parameters.items() if each.requires_grad}

    def over(self, parameters: Parameters, spared: Collection[str] | None = None) -> Self:
        """A new optimizer with these arguments, for these parameters.

        `spared` names the parameters without weight decay, if `no_decay` was matched against a larger model.
        """
        if spared is None:
            return dataclasses.replace(self, parameters=parameters, lr=None)
        optimizer = dataclasses.replace(self, parameters=parameters, lr=None, no_decay=())
        optimizer._spared = frozenset(spared)
        return optimizer

    def state_dict(self) -> Slots:
        """The present values of its state, which further steps leave as they are."""
        return {name: tensor.detach() for name, tensor in self.named_tensors().items()}

    def named_tensors(self) -> Slots:
        """The optimizer's state tensors, not copies. A parameter that has always been frozen has none."""
        slots = {
            f"{name}.{slot}": each
            for name, state in self._all_states().items()
            for slot, each in state.items()
        }
        skipped = {f"{name}.skipped": each for name, each in self._skipped.items() if self._states[name]}
        return {"count": self._count, **slots, **skipped}

    def slots(self) -> dict[Tensor, Tensor]:
        """The parameter that each state tensor, such as a running average, belongs to."""
        states = self._all_states().items()
        return {each: self._parameters[name] for name, state in states for each in state.values()}

    def zero_grad(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    def step(self, rate: Tensor | float | None = None) -> None:
        """Update what is not frozen, at `rate` if it is given. A missing gradient counts as zero."""
        with no_grad(), changed(context, scope="optimizer", role="optimizer"):
            self._count.assign(self._count + 1)
            if isinstance(rate, int | float):
                rate = Tensor(rate, FLOAT64)
            rate = self._rate if rate is None else rate
            found = self._clipped_gradients()
            for name, parameter in self._parameters.items():
                if not parameter.requires_grad:
                    self._skip(name)
                    continue
                count = self._count - self._skipped[name] if name in self._skipped else self._count
                on_host = self._updates_on_host(name)
                label = f"{name} host update" if on_host else f"{name} update"
                decay = 0 if name in self._spared else self.decay
                with changed(context, scope=label, placement="host" if on_host else "device"):
                    self._update(name, found.get(name), StepInfo(rate, count, decay))

    def _skip(self, name: str) -> None:
        """Count a step that a frozen parameter misses, which its bias correction must leave out."""
        if name not in self._skipped:
            self._skipped[name] = Tensor(Deferred.filled(Spec((), INT64), 0))
        self._skipped[name].assign(self._skipped[name] + 1)

    def _state_of(self, name: str) -> Slots:
        """The tensors that the rule now needs for a parameter. Each is made when it is first needed."""
        parameter, state, fills = self._parameters[name], self._states[name], self.initial_state()
        for slot, fill in fills.items():
            if slot not in state:
                state[slot] = Tensor(Deferred.filled(parameter.spec, fill))
        if self._updates_on_host(name):
            for tensor in (parameter, *state.values()):
                tensor.on_host = True
        return {slot: state[slot] for slot in fills}

    def _all_states(self) -> dict[str, Slots]:
        return self._states | {name: self._state_of(name) for name in self.trained}

    def _updates_on_host(self, name: str) -> bool:
        parameter = self._parameters[name]
        return self.target == "cpu" and (parameter.on_host or getattr(parameter, "sparse", False))

    def _clipped_gradients(self) -> dict[str, Gradient]:
        found = {
            name: gradient.coalesced() if isinstance(gradient, SparseGradient) else gradient
            for name, parameter in self.trained.items()
            if (gradient := parameter.grad) is not None
        }
        if self.grad_clip is None:
            return found
        clipped = self.grad_clip(
            [each.rows if isinstance(each, SparseGradient) else each for each in found.values()]
        )
        return {
            name: dataclasses.replace(gradient, rows=new) if isinstance(gradient, SparseGradient) else new
            for (name, gradient), new in zip(found.items(), clipped, strict=True)
        }

    def _update(self, name: str, gradient: Gradient | None, update: StepInfo) -> None:
        parameter = self._parameters[name]
        stored = {"weight": parameter, **self._state_of(name)}
        by_rows = self.skips_absent_rows(update.decay)
        if by_rows and isinstance(gradient, SparseGradient):
            rows = {slot: take(tensor, gradient.ids) for slot, tensor in stored.items()}
            for slot, new in self._new_values(rows, gradient.rows, update).items():
                stored[slot].assign_rows(gradient.ids, new.astype(parameter.dtype))
            return
        if gradient is None:
            if by_rows and getattr(parameter, "sparse", False):
                return
            gradient = zeros(parameter.shape, parameter.dtype)
        whole = gradient.spread() if isinstance(gradient, SparseGradient) else gradient
        for slot, new in self._new_values(dict(stored), whole, update).items():
            stored[slot].assign(new)

    def _new_values(self, values: Slots, gradient: Tensor, update: StepInfo) -> Slots:
        weight = values.pop("weight")
        if update.decay and not self.decouples_decay:
            gradient = gradient + update.decay * weight
        values["weight"] = self.rule(weight, gradient, values, update)
        return values


@dataclass(kw_only=True)
class Decaying(Optimizer, abstract=True):
    """An optimizer that takes the key `weight_decay`."""

    weight_decay: NonNegative = 0.0
    """Adds this share of each weight to its gradient."""

    @property
    def decay(self) -> float:
        return self.weight_decay


def _by_name(parameters: Parameters) -> Mapping[str, Tensor]:
    if isinstance(parameters, Module):
        return parameters.named_parameters()
    if isinstance(parameters, Mapping):
        return parameters
    return {str(position): parameter for position, parameter in enumerate(dict.fromkeys(parameters))}
