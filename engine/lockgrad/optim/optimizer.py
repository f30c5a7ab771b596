"""`Optimizer`: weight decay, clipping, freezing and sparse gradients around each algorithm's update rule."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any, ClassVar, Literal, NoReturn, Self

from numpy.typing import ArrayLike

from lockgrad.component import Component, NonNegative
from lockgrad.core.autograd import SparseGradient
from lockgrad.core.context import changed, context, no_grad
from lockgrad.core.functions import zeros
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Gradient, Tensor, take
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.dtypes import FLOAT64, INT64, Shape, Spec
from lockgrad.messages import choices, listed
from lockgrad.nn.module import Module, check_shapes
from lockgrad.nn.patterns import path_names, pick
from lockgrad.optim.clipping import GradClip, joint_norm
from lockgrad.optim.groups import GroupValues, ParameterGroup, as_group, listed_values, values_by_pattern

Parameters = Module | Mapping[str, Tensor] | Iterable[Tensor] | Iterable[Mapping[str, Any]]
"""The last form is PyTorch's: groups such as `{"params": head.parameters(), "lr": 0.1}`."""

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
    groups: tuple[ParameterGroup, ...] = ()
    """Parameters with a learning rate or a weight decay of their own."""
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
        self._check_arguments()
        self._parameters, self._listed = _by_name(parameters, self.learning_rate)
        # A list's tensors are keyed by position, and `Module.parameters` has told each its path.
        is_listed = not isinstance(parameters, Module | Mapping)
        self._names: Mapping[str, Collection[str]] = {
            key: path_names(each.name if is_listed and each.name else key)
            for key, each in self._parameters.items()
        }
        self._match_patterns()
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
            if name in ("no_decay", "groups"):
                self._match_patterns()
        except ArgumentError:
            vars(self).update(before)
            raise
        if name == "learning_rate":
            self._rate.assign(value)

    def _check_arguments(self) -> None:
        patterns = self.no_decay
        if not isinstance(patterns, tuple):
            vars(self)["no_decay"] = (patterns,) if isinstance(patterns, str) else tuple(patterns)
        if not isinstance(self.groups, tuple) or not all(type(x) is ParameterGroup for x in self.groups):
            vars(self)["groups"] = tuple(as_group(x, f"groups.{at}") for at, x in enumerate(self.groups))
        super().__post_init__()

    def _match_patterns(self) -> None:
        """Find each parameter's own `lr_scale` and `weight_decay`."""
        self._own_values: dict[str, GroupValues] = {}
        if not self._parameters:  # It only holds arguments, as a config's optimizer does.
            return
        spared = pick(self.no_decay, self._names, "no_decay")
        grouped = values_by_pattern(self.groups, self._names)
        for name in self._parameters:
            no_decay = {"weight_decay": 0} if name in spared else {}
            self._own_values[name] = self._listed.get(name, {}) | grouped[name] | no_decay

    @property
    def param_groups(self) -> NoReturn:
        raise AttributeError(
            "an optimizer has no `param_groups`; set `optimizer.lr`, which every group's rate follows, "
            "or `optimizer.groups`"
        )

    @property
    def trained(self) -> dict[str, Tensor]:
        """The parameters that are not frozen at this moment."""
        return {name: each for name, each in self._parameters.items() if each.requires_grad}

    def over(self, parameters: Parameters, names: Mapping[str, Collection[str]] | None = None) -> Self:
        """A new optimizer with these arguments, for these parameters.

        If they are part of a larger model, `names` has what each of that model's tensors goes by in patterns.
        """
        optimizer = dataclasses.replace(self, parameters=parameters, lr=None, no_decay=(), groups=())
        optimizer._names = names or optimizer._names
        optimizer.no_decay, optimizer.groups = self.no_decay, self.groups
        return optimizer

    def state_dict(self) -> Slots:
        """The present values of its state and its learning rate, which further steps leave as they are."""
        skipped = {f"{name}.skipped": each for name, each in self._skipped.items()}
        tensors = {**self.named_tensors(), **skipped, "learning_rate": self._rate}
        return {name: tensor.detach() for name, tensor in tensors.items()}

    def load_state_dict(self, values: Mapping[str, ArrayLike | Tensor]) -> None:
        """Go on from the `state_dict` of an optimizer of this type, over parameters of the same shapes.

        Values that do not fit are refused, and then change nothing.
        """
        fills = self.initial_state()
        shapes: dict[str, Shape] = {"count": (), "learning_rate": ()} | {
            f"{name}.{slot}": () if slot == "skipped" else parameter.shape
            for name, parameter in self._parameters.items()
            for slot in (*fills, "skipped")
        }
        # A parameter that has been frozen may lack the rule's state, and any other lacks `skipped`.
        stepped = [name for name in self.trained if f"{name}.skipped" not in values]
        needed = ["count", "learning_rate", *(f"{name}.{slot}" for name in stepped for slot in fills)]
        if missing := [key for key in needed if key not in values]:
            raise ShapeError(f"the values lack {listed(missing)}, which this {type(self).__name__} needs")
        if unexpected := [key for key in values if key not in shapes]:
            raise ShapeError(
                f"the values have {listed(unexpected)}, which this {type(self).__name__} has not"
            )
        check_shapes(shapes, values)

        self.learning_rate = Tensor(values["learning_rate"], FLOAT64).item()
        self._count.assign(values["count"])
        for name, parameter in self._parameters.items():
            if name in self._skipped or f"{name}.skipped" in values:
                self._skipped_by(name).assign(values.get(f"{name}.skipped", 0))
            if self._states[name] or any(f"{name}.{slot}" in values for slot in fills):
                for slot, tensor in self._state_of(name).items():
                    tensor.assign(values.get(f"{name}.{slot}", Deferred.filled(parameter.spec, fills[slot])))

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

    def gradient_norm(self) -> Tensor:
        """The joint norm of the trained parameters' present gradients, which no clipping changes."""
        with no_grad(), changed(context, scope="optimizer", role="optimizer"):
            return joint_norm(list(map(_elements, self._gradients().values())) or [zeros(())])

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
                    skipped = self._skipped_by(name)
                    skipped.assign(skipped + 1)
                    continue
                count = self._count - self._skipped[name] if name in self._skipped else self._count
                on_host = self._updates_on_host(name)
                label = f"{name} host update" if on_host else f"{name} update"
                own = self._own_values[name]
                decay = own.get("weight_decay", self.decay)
                own_rate = rate if own.get("lr_scale", 1) == 1 else rate * own["lr_scale"]
                with changed(context, scope=label, placement="host" if on_host else "device"):
                    self._update(name, found.get(name), StepInfo(own_rate, count, decay))

    def _skipped_by(self, name: str) -> Tensor:
        """The count of the steps that a parameter missed while frozen, which bias correction leaves out."""
        if name not in self._skipped:
            self._skipped[name] = Tensor(Deferred.filled(Spec((), INT64), 0))
        return self._skipped[name]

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

    def _gradients(self) -> dict[str, Gradient]:
        return {
            name: gradient.coalesced() if isinstance(gradient, SparseGradient) else gradient
            for name, parameter in self.trained.items()
            if (gradient := parameter.grad) is not None
        }

    def _clipped_gradients(self) -> dict[str, Gradient]:
        found = self._gradients()
        if self.grad_clip is None:
            return found
        clipped = self.grad_clip(list(map(_elements, found.values())))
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


def _elements(gradient: Gradient) -> Tensor:
    return gradient.rows if isinstance(gradient, SparseGradient) else gradient


def _by_name(parameters: Parameters, rate: float) -> tuple[dict[str, Tensor], dict[str, GroupValues]]:
    """The parameters by name or by position, and the values of those that came in PyTorch's groups."""
    if isinstance(parameters, Module):
        return dict(parameters.named_parameters()), {}
    if isinstance(parameters, Mapping):
        return dict(parameters), {}
    items: list[Any] = list(parameters)
    is_grouped = any(isinstance(item, Mapping) for item in items)
    found: dict[Tensor, GroupValues] = {}
    for index, group in enumerate(items if is_grouped else [{"params": items}]):
        values, members = listed_values(group, rate, f"parameters.{index}"), group["params"]
        members = members.parameters() if isinstance(members, Module) else members
        added = dict.fromkeys([members] if isinstance(members, Tensor) else members, values)
        if not found.keys().isdisjoint(added):
            raise ArgumentError(f"parameters.{index}", "holds a parameter that an earlier group has too")
        found |= added
    by_position = {str(position): parameter for position, parameter in enumerate(found)}
    return by_position, {key: found[parameter] for key, parameter in by_position.items()}
