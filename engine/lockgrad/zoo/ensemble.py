"""`Ensemble`: the model for tables. It is several small networks that run as one, and are averaged.

Every weight has an axis of members, so each layer of all the members is one batched product. The robust
scaling and the learned scale of each input are RealMLP's (arXiv 2407.04491), and numbers get a
piecewise-linear embedding (arXiv 2203.05556).
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from lockgrad.core.tensor import Tensor, checked_ids, einsum, take
from lockgrad.ir.dtypes import Array, Shape
from lockgrad.nn import Buffer, Dropout, Module, Parameter, functional
from lockgrad.nn.init import Fan, Normal, Uniform, filled
from lockgrad.outliers import without_wild
from lockgrad.specs import Field

FEATURES = "x"

# These parameters are multiplied by a gain, so that under Adam they learn that many times as fast.
_SCALE_GAIN, _WORD_GAIN = 4, 2
_CLIP = 3
_HALF_TRUSTED_COUNT = 30
_MOST_SAMPLED_VALUES, _FEWEST_SAMPLED_ROWS = 1 << 19, 256
_BLOCK_ROWS = 1 << 14


class Ensemble(Module):
    """Networks of one shape, on the field `x` of [rows, columns] and on fields of ids or bags of ids.

    `numbers` lists the columns of `x` that hold amounts; the others are flags. Call `fit` before training.
    """

    def __init__(
        self,
        fields: Mapping[str, Field],
        numbers: Sequence[int],
        outputs: int,
        *,
        members: int,
        hidden: Sequence[int],
        bins: int,
        number_dim: int,
        id_dim: int,
        dropout: float,
        sparse: bool = False,
    ) -> None:
        self.size = members
        id_fields = [name for name, each in fields.items() if each.vocab and each.padding is None]
        word_fields = [name for name, each in fields.items() if each.padding is not None]
        columns = fields[FEATURES].shape[1] if FEATURES in fields else 0
        fan_in = columns + len(numbers) * number_dim + len(id_fields) * id_dim
        first = Fan(fan_in, hidden[0])
        self.columns = Columns(columns, members, first) if columns else None
        self.numbers = Numbers(numbers, bins, members, number_dim, first) if numbers else None
        self.ids = [Ids(name, fields[name], members, id_dim, first, sparse) for name in id_fields]
        self.bias = _uniform((members, hidden[0]), first)
        self.hidden = [BatchedLinear(members, *sizes) for sizes in itertools.pairwise(hidden)]
        self.output = BatchedLinear(members, hidden[-1], outputs)
        self.words = [Words(name, fields[name], members, outputs, sparse) for name in word_fields]
        self.dropouts = [Dropout(dropout) for _ in hidden]

    def fit(self, fields: Mapping[str, Array], rows: Array) -> None:
        """Measure the inputs in these rows: the columns' quantiles, and how common each id is."""
        if self.columns:
            count = max(_MOST_SAMPLED_VALUES // fields[FEATURES].shape[1], _FEWEST_SAMPLED_ROWS)
            # Evenly spread by the golden ratio, which no period in the rows' order can keep step with.
            places = np.sort(np.arange(count) * (5**0.5 - 1) / 2 % 1) * len(rows)
            sample = fields[FEATURES][rows if len(rows) <= count else rows[places.astype(np.int64)]]
            self.columns.fit(sample.astype(np.float64), self.numbers.places.array if self.numbers else [])
            if self.numbers:
                self.numbers.fit(self.columns.scaled(Tensor(sample).astype(self.bias.dtype)), len(rows))
        for ids in self.ids:
            ids.lookup.fit(fields[ids.field], rows)
        for words in self.words:
            words.lookup.fit(fields[words.field], rows)
            words.rows.assign(len(rows))

    def forward(self, /, **fields: Tensor) -> Tensor:
        """Each member's output, as [rows, members, outputs]."""
        parts = [ids(fields[ids.field]) for ids in self.ids]
        if self.columns:
            scaled = self.columns.scaled(fields[FEATURES].astype(self.bias.dtype))
            parts += [part(scaled) for part in (self.columns, self.numbers) if part]
        x: Tensor = sum(parts, self.bias.broadcast_to((len(next(iter(fields.values()))), *self.bias.shape)))
        for dropout, layer in zip(self.dropouts, [*self.hidden, self.output], strict=True):
            x = layer(dropout(functional.silu(x)))
        return sum((words(fields[words.field]) for words in self.words), x)

    def word_norm(self, fields: Mapping[str, Tensor]) -> Tensor | float:
        """These rows' part of the squared norm of all the words' weights, for a ridge penalty."""
        return sum(words.squared_norm(fields[words.field]) for words in self.words)

    def scale_norm(self) -> Tensor | float:
        """The L1 norm of a member's input scales. As a penalty, it turns off columns that say nothing."""
        parts = [part for part in (self.columns, self.numbers) if part]
        return sum(_scale(part.scale).abs().sum() for part in parts) / self.size


class Columns(Module):
    """The first layer's term for the columns of `x`, each scaled by its median and quartiles."""

    def __init__(self, columns: int, members: int, fan: Fan) -> None:
        self.centre, self.factor = Buffer(filled((columns,), 0)), Buffer(filled((columns,), 1))
        self.scale = Parameter(filled((members, columns, 1), 0))
        self.weight = _uniform((members, columns, fan.outward), fan)

    def fit(self, sample: Array, numbers: Array | Sequence[int]) -> None:
        """A flag is centred on its mean, and its two values are set 1 apart."""
        centre, spread = sample.mean(axis=0), np.ptp(sample, axis=0)
        for place in numbers:
            values = without_wild(sample[:, place])
            low, first, centre[place], third, high = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
            spread[place] = third - first or (high - low) / 2
        self.centre.assign(centre)
        self.factor.assign(1 / np.where(spread > 0, spread, 1))

    def scaled(self, x: Tensor) -> Tensor:
        """The columns, softly clipped to ±3 so that no outlier gives a wild prediction."""
        z = ((x - self.centre) * self.factor).clamp(-1e6, 1e6)
        return z / (1 + (z / _CLIP) ** 2).sqrt()

    def forward(self, scaled: Tensor) -> Tensor:
        return einsum("nc,mch->nmh", scaled, self.weight * _scale(self.scale))


class Numbers(Module):
    """The first layer's term for amounts, each embedded as a learned sum of ramps between its quantiles."""

    def __init__(self, places: Sequence[int], bins: int, members: int, dim: int, fan: Fan) -> None:
        count = len(places)
        self.places = Buffer(np.array(places, np.int64))
        self.start, self.slope, self.mean = (Buffer(filled((count, bins), 0)) for _ in range(3))
        self.gain = Buffer(filled((), 1))
        self.ramps = Parameter(filled((count, bins, members, dim), 0))
        self.line = _uniform((count, members, dim), Fan(1, dim))
        self.scale = Parameter(filled((count, members, 1), 0))
        self.weight = _uniform((members, count * dim, fan.outward), fan)

    def fit(self, scaled: Tensor, rows: int) -> None:
        """With few rows for each number, the bends would fit noise, so they get a low gain."""
        self.gain.assign(np.clip(np.sqrt(rows / len(self.places)) / 8, 0.25, 4))
        amounts = self._amounts(scaled)
        shares = np.linspace(0, 1, self.start.shape[1] + 1)
        edges = np.quantile(amounts.array, shares, axis=0, method="nearest").T
        widths = np.diff(edges)
        self.start.assign(edges[:, :-1])
        self.slope.assign(1 / np.where(widths > 1e-9, widths, np.inf))  # Between equal quantiles it is flat.
        self.mean.assign(self._ramps(amounts).mean(0))

    def forward(self, scaled: Tensor) -> Tensor:
        amounts = self._amounts(scaled)
        # The members' embeddings are taken side by side, since one alone is too narrow to fill a vector.
        bent = einsum("ncb,cbe->nce", self.gain * (self._ramps(amounts) - self.mean), self.ramps.flatten(2))
        embedded = (bent + amounts.unsqueeze(-1) * self.line.flatten(1)).reshape(-1, *self.line.shape)
        inputs = (embedded * _scale(self.scale)).permute(0, 2, 1, 3).flatten(2)
        return einsum("nmi,mih->nmh", inputs, self.weight)

    def _amounts(self, scaled: Tensor) -> Tensor:
        return take(scaled.T, self.places).T

    def _ramps(self, amounts: Tensor) -> Tensor:
        return ((amounts.unsqueeze(-1) - self.start) * self.slope).clamp(0, 1)


class Lookup(Module):
    """A vector for each id and member, and how often the training rows have each id."""

    def __init__(self, field: Field, weight: Parameter) -> None:
        self.weight, self.count = weight, Buffer(filled((len(weight),), 0))
        self._padding = field.padding

    def fit(self, ids: Array, rows: Array) -> None:
        counts = np.zeros(len(self.count))
        for start in range(0, len(rows), _BLOCK_ROWS):
            counts += np.bincount(ids[rows[start : start + _BLOCK_ROWS]].ravel(), minlength=len(counts))
        if self._padding is not None:
            counts[self._padding] = 0
        self.count.assign(counts)

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The ids' vectors and their counts."""
        ids = checked_ids(ids, len(self.count))
        return take(self.weight, ids, self.weight.sparse), take(self.count, ids)


class Ids(Module):
    """The first layer's term for a field of ids. The embedding of a rare id is shrunk towards zero."""

    def __init__(self, name: str, field: Field, members: int, dim: int, fan: Fan, sparse: bool) -> None:
        self.field = name
        self.lookup = Lookup(field, Parameter(Normal()((field.vocab or 0, members, dim), fan), sparse))
        self.weight = _uniform((members, dim, fan.outward), fan)

    def forward(self, ids: Tensor) -> Tensor:
        vectors, counts = self.lookup(ids)
        shares = (counts / (counts + _HALF_TRUSTED_COUNT)).reshape(-1, 1, 1)
        return einsum("nmd,mdh->nmh", vectors * shares, self.weight)


class Words(Module):
    """The output's term for a bag of words: a linear model of their TF-IDF.

    Through the hidden layers, a text's many rare words would learn the training rows by heart at once.
    """

    def __init__(self, name: str, field: Field, members: int, outputs: int, sparse: bool) -> None:
        self.field = name
        self.lookup = Lookup(field, Parameter(filled((field.vocab or 0, members * outputs), 0), sparse))
        self.rows = Buffer(filled((), 0))
        self._shape = members, outputs

    def forward(self, ids: Tensor) -> Tensor:
        vectors, counts = self.lookup(ids)
        rarity = (1 + ((1 + self.rows) / (1 + counts)).log()).where(counts > 0, 0)
        shares = _WORD_GAIN * rarity / (rarity**2).sum(-1, keepdims=True).clamp(min=1).sqrt()
        summed: Tensor = (vectors * shares.unsqueeze(-1)).sum(1)
        return summed.reshape(-1, *self._shape)

    def squared_norm(self, ids: Tensor) -> Tensor:
        """These rows' part of the weights' squared norm. The parts of all the training rows add up to it."""
        vectors, counts = self.lookup(ids)
        parts: Tensor = (_WORD_GAIN * vectors) ** 2 * (1 / counts).where(counts > 0, 0).unsqueeze(-1)
        return parts.sum()


class BatchedLinear(Module):
    """A linear layer for each member, from [rows, members, inputs] to [rows, members, outputs].

    The weight has its inputs last, so that a layer of one output still fills whole vectors.
    """

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        fan = Fan(inputs, outputs)
        self.weight, self.bias = _uniform((members, outputs, inputs), fan), _uniform((members, outputs), fan)

    def forward(self, x: Tensor) -> Tensor:
        return einsum("nmi,moi->nmo", x, self.weight) + self.bias


def _uniform(shape: Shape, fan: Fan) -> Parameter:
    return Parameter(Uniform()(shape, fan))


def _scale(parameter: Tensor) -> Tensor:
    return 1 + _SCALE_GAIN * parameter
