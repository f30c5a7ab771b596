"""New samples from noise, and new text from a character model."""

import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from lockgrad.core.random import keyed, rand, randn
from lockgrad.ir.dtypes import Array
from lockgrad.messages import listed
from lockgrad.step import Step
from lockgrad_cli.data import Encoding, Rows, TextEncoding
from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.runs.outputs import OutputKind
from lockgrad_cli.train.objectives.base import Noise

SAMPLE_FILE = OutputKind("a sample that this command wrote")

DEFAULT_TOKENS = 200
"""The most that a pretrained model writes, unless it is told a count."""

_NOISE_AT_ONCE = 1 << 20
_GRID_GAP = 2
_SHORTEST_SIDE = 32


def _row_shape(encoding: Encoding, field: str) -> tuple[int, ...]:
    return encoding.fields[field].shape[encoding.prebatched :]


def makes_pictures(encoding: Encoding) -> bool:
    shape = _row_shape(encoding, "x")
    return len(shape) == 3 and shape[0] in (1, 3)


def conditions(run: TrainedModel, noise: Noise, path: Path | None) -> Rows:
    """The fields other than noise that the generator reads, from a file. Most generators read none."""
    names = [name for name in run.objective.predictor.fields if name != noise.field]
    if names and path is None:
        raise InputError(
            f"this generator reads {listed(names)}; name a file that holds such rows with --data"
        )
    if path is not None and not names:
        raise InputError("this generator reads nothing but noise, so it has no use for --data")
    if path is None:
        return Rows({})
    rows = run.read(path, names)
    merged = {
        name: array.reshape(-1, *array.shape[2:]) for name, array in rows.fields.items() if rows.prebatched
    }
    return Rows(rows.fields | merged, rows.notes)


def generate(run: TrainedModel, noise: Noise, count: int, seed: int, given: Rows) -> Iterator[Array]:
    """`count` samples, some at a time, from standard normal noise. The given rows are used in turn."""
    shape = (noise.width,) if noise.width else _row_shape(run.encoding, noise.field)
    stride = math.ceil(_NOISE_AT_ONCE / math.prod(shape))
    for number, start in enumerate(range(0, count, stride)):
        places = np.arange(start, min(start + stride, count))
        with keyed(seed, number):
            drawn = randn((len(places), *shape), run.config.dtype).array
        fields = {name: array[places % len(array)] for name, array in given.fields.items()}
        yield from run.outputs(Rows(fields | {noise.field: drawn}))


def picture_grid(parts: Iterable[Array], encoding: Encoding) -> bytes:
    """A PNG of pictures [count, channels, height, width] in rows. Tiny ones are enlarged."""
    from PIL import Image

    pictures = np.nan_to_num(np.concatenate(list(parts)))
    if encoding.type_name not in ("idx", "images"):
        # Only those sources are known to lie in 0..1.
        darkest, brightest = np.percentile(pictures, [0.5, 99.5])
        pictures = (pictures - min(darkest, 0)) / (max(brightest, 1) - min(darkest, 0))
    zoom = math.ceil(_SHORTEST_SIDE / max(pictures.shape[2:]))
    tiles = (pictures.clip(0, 1) * 255).round().astype(np.uint8).repeat(zoom, 2).repeat(zoom, 3)
    count, channels, height, width = tiles.shape
    across = math.ceil(math.sqrt(count))
    cell_width, cell_height = width + _GRID_GAP, height + _GRID_GAP
    size = across * cell_width - _GRID_GAP, math.ceil(count / across) * cell_height - _GRID_GAP
    grid = Image.new("L" if channels == 1 else "RGB", size, "gray")
    for place, tile in enumerate(tiles):
        row, column = divmod(place, across)
        picture = Image.fromarray(tile[0] if channels == 1 else tile.transpose(1, 2, 0))
        grid.paste(picture, (column * cell_width, row * cell_height))
    file = io.BytesIO()
    grid.save(file, "PNG")
    return file.getvalue()


class Chooser:
    """Draws each next token from its logits. A temperature of 0 takes the likeliest.

    It draws among the fewest of the likeliest tokens whose probabilities add up to `top_p`.
    """

    def __init__(self, seed: int, count: int, temperature: float, top_p: float = 1.0) -> None:
        self._temperature, self._top_p = temperature, top_p
        with keyed(seed, 0):
            self._chances = iter(rand((count,)).array)

    def __call__(self, logits: Array) -> int:
        if not np.isfinite(logits.max()):
            raise TrainerError("the model's output is not a finite number")
        if self._temperature == 0:
            return int(logits.argmax())
        with np.errstate(over="ignore"):
            weights = np.exp((logits.astype(np.float64) - logits.max()) / self._temperature)
        if self._top_p < 1:
            falling = np.sort(weights)[::-1]
            totals = falling.cumsum()
            weights[weights < falling[np.searchsorted(totals, self._top_p * totals[-1])]] = 0
        totals = weights.cumsum()
        return int(np.searchsorted(totals, next(self._chances) * totals[-1], side="right"))


def continue_text(
    run: TrainedModel, encoding: TextEncoding, prompt: Array, count: int, choose: Chooser
) -> Iterator[str]:
    """The `count` characters that follow the prompt's ids, one by one."""
    model = run.predictor
    if model.fields != ("x",):
        raise InputError(f"this model reads {listed(model.fields)}, and text is written from `x` alone")
    step = Step(lambda x: {"logits": run.apply({"x": x})}, run.settings)
    line_start = encoding.characters.index("\n") if "\n" in encoding.characters else 0
    recent = prompt.tolist()[-encoding.context :] or [line_start]
    for _ in range(count):
        # The window is filled from the left, and a causal model does not look at the rest.
        window = np.array([recent + [0] * (encoding.context - len(recent))])
        logits = step(x=window)["logits"][0, len(recent) - 1, : len(encoding.characters)]
        recent = [*recent, choose(logits)][-encoding.context :]
        yield encoding.characters[recent[-1]]
