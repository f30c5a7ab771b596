"""The recurrent layers `LSTM` and `GRU`, with PyTorch's parameters and equations."""

from typing import Any, ClassVar

from lockgrad.core.functions import concat, stack, zeros
from lockgrad.core.indexing import split
from lockgrad.core.scan import scan
from lockgrad.core.tensor import Tensor, as_tensor, einsum
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.dtypes import BOOL
from lockgrad.nn.init import Fan, Uniform
from lockgrad.nn.layers import Dropout
from lockgrad.nn.module import Module, Parameter

State = tuple[Tensor, ...]
"""What a layer carries from token to token. The first part is also its output."""


class Recurrent(Module):
    """Layers of one kind of cell, over sequences of [batch, length, inputs].

    Called with `x`, an optional first state and an optional `mask`, it returns the last layer's output at
    each token, and the last state. A state's tensors are [layers × directions, batch, hidden]. `mask` is
    [batch, length] and true at real tokens; at the others the state is held, and the output is zero.
    """

    gates: ClassVar[int]
    state_parts: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        for key, size in {
            "input_size": input_size,
            "hidden_size": hidden_size,
            "num_layers": num_layers,
        }.items():
            if size < 1:
                raise ArgumentError(key, f"must be at least 1, not {size}")
        if dropout and num_layers == 1:
            raise ArgumentError("dropout", "acts between stacked layers, and there is only one")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        rows = self.gates * hidden_size
        for layer in range(num_layers):
            inputs = hidden_size * len(self._directions) if layer else input_size
            shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, hidden_size)}
            for direction in self._directions:
                for name, shape in (
                    shapes | ({"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {})
                ).items():
                    first = Uniform()(shape, Fan(hidden_size, rows))
                    setattr(self, f"{name}_l{layer}{direction}", Parameter(first))
        self.dropout = Dropout(dropout) if dropout else None

    def cell(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        """The next state, from what the token and the last output each add to the gates."""
        raise NotImplementedError

    def forward(self, x: Tensor, state: Any = None, mask: Tensor | None = None) -> tuple[Tensor, Any]:
        x = as_tensor(x).astype(self._parameter("weight_ih", "0").dtype)
        if x.ndim != 3 or x.shape[-1] != self.input_size:
            axes = "batch, length" if self.batch_first else "length, batch"
            raise ShapeError(f"needs sequences of [{axes}, {self.input_size}], not {list(x.shape)}")
        if mask is not None:
            if (mask := as_tensor(mask)).shape != x.shape[:2]:
                raise ShapeError(f"needs a mask of {list(x.shape[:2])}, not {list(mask.shape)}")
            mask = mask.astype(BOOL).unsqueeze(-1)
            x, mask = x.where(mask, 0), mask.transpose(0, 1) if self.batch_first else mask
        x = x if self.batch_first else x.transpose(0, 1)
        firsts, lasts = self._first_state(state, x), list[State]()
        for layer in range(self.num_layers):
            outputs = []
            for direction in self._directions:
                first = tuple(part[len(lasts)] for part in firsts)
                last, output = self._run(x, first, mask, f"{layer}{direction}", reverse=bool(direction))
                lasts.append(last)
                outputs.append(output)
            x = concat(outputs, axis=-1)
            if self.dropout and layer < self.num_layers - 1:
                x = self.dropout(x)
        final = tuple(stack(parts) for parts in zip(*lasts, strict=True))
        return x if self.batch_first else x.transpose(0, 1), final if self.state_parts > 1 else final[0]

    @property
    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def _parameter(self, name: str, suffix: str) -> Tensor:
        parameter: Tensor = getattr(self, f"{name}_l{suffix}")
        return parameter

    def _first_state(self, given: Any, x: Tensor) -> State:
        shape = (self.num_layers * len(self._directions), len(x), self.hidden_size)
        if given is None:
            return (zeros(shape, x.dtype),) * self.state_parts
        parts = [as_tensor(part) for part in (given if isinstance(given, tuple | list) else [given])]
        if (shapes := [list(part.shape) for part in parts]) != [list(shape)] * self.state_parts:
            wanted = "a pair of" if self.state_parts > 1 else "a tensor of"
            raise ShapeError(
                f"needs {wanted} {list(shape)} as its state, not {' and '.join(map(str, shapes))}"
            )
        return tuple(part.astype(x.dtype) for part in parts)

    def _run(
        self, x: Tensor, first: State, mask: Tensor | None, suffix: str, reverse: bool
    ) -> tuple[State, Tensor]:
        """One layer in one direction: its last state and its outputs. `mask` is [length, batch, 1]."""
        # The tokens' share of the gates needs no state, so it is one large product.
        from_inputs = einsum("nti,ig->tng", x, self._parameter("weight_ih", suffix).T)
        if self.bias:
            from_inputs = from_inputs + self._parameter("bias_ih", suffix)

        def step(state: State, token: tuple[Tensor, Tensor | None]) -> tuple[State, Tensor]:
            from_input, is_real = token
            from_state = state[0] @ self._parameter("weight_hh", suffix).T
            if self.bias:
                from_state = from_state + self._parameter("bias_hh", suffix)
            new = self.cell(from_input, from_state, state)
            if is_real is None:
                return new, new[0]
            held = tuple(part.where(is_real, old) for part, old in zip(new, state, strict=True))
            return held, new[0].where(is_real, 0)

        last, outputs = scan(step, first, (from_inputs, mask), reverse=reverse)
        return last, outputs.transpose(0, 1)


class LSTM(Recurrent):
    """Long short-term memory: `output, (h, c) = lstm(x)`, for `x` of [batch, length, inputs]."""

    gates, state_parts = 4, 2

    def cell(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        admit, forget, candidate, show = split(from_input + from_state, self.hidden_size, axis=1)
        memory = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        return show.sigmoid() * memory.tanh(), memory


class GRU(Recurrent):
    """A gated recurrent unit: `output, h = gru(x)`, for `x` of [batch, length, inputs]."""

    gates, state_parts = 3, 1

    def cell(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        x_reset, x_keep, x_new = split(from_input, self.hidden_size, axis=1)
        h_reset, h_keep, h_new = split(from_state, self.hidden_size, axis=1)
        candidate = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
        return (candidate + (x_keep + h_keep).sigmoid() * (state[0] - candidate),)
