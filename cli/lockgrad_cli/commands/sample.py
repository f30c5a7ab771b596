"""`trainer sample`."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import click

from lockgrad_cli.commands.options import PATH, force_option, run_argument, set_option
from lockgrad_cli.commands.results import deliver, last_option, out_option
from lockgrad_cli.data import TextEncoding, TokenEncoding
from lockgrad_cli.data.chat import template_source
from lockgrad_cli.data.messages import Conversations
from lockgrad_cli.display.terminal import print_line, print_notes
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference import sampling
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.inference.writing import check_csv_name, csv_pieces
from lockgrad_cli.runs.outputs import check_output, write_output
from lockgrad_cli.train.objectives.base import Noise
from lockgrad_cli.train.objectives.own_loss import OwnLoss

EXAMPLES = """\b
Examples:
  trainer sample runs/gan --count 2000 --out samples.csv
  trainer sample runs/faces --count 64 --out faces.png
  trainer sample runs/characters --prompt "A wise man" --temperature 0.7 --seed 2
  trainer sample runs/chat --prompt "How do I reset my password?" --top-p 0.8
"""

DEFAULT_ROWS, DEFAULT_PICTURES, DEFAULT_CHARACTERS = 100, 64, 500
PRETRAINED_TOP_P = 0.9
CHAT_TEMPERATURE = 0.7  # At 1, a small model strays from the answers that it has learned.
MOST_SAMPLES, MOST_PICTURES = 10_000_000, 10_000


@click.command("sample", epilog=EXAMPLES)
@run_argument
@click.option(
    "--count",
    type=click.IntRange(1, MOST_SAMPLES),
    metavar="N",
    help=f"By default {DEFAULT_ROWS} rows, {DEFAULT_PICTURES} pictures, {DEFAULT_CHARACTERS} characters, "
    f"or {sampling.DEFAULT_TOKENS} tokens of a pretrained model, which may end its text sooner.",
)
@out_option
@force_option
@click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="Gives other samples. Default: the run's seed."
)
@click.option("--prompt", metavar="TEXT", help="The text to go on from, or the message for a chat model.")
@click.option("--system", metavar="TEXT", help="For a chat model: the system message.")
@click.option(
    "--chat/--no-chat",
    default=None,
    help="Answer the prompt in the model's chat template, or go on from it. "
    "Default: answer if the run trained on `messages`, or with --system.",
)
@click.option(
    "--temperature",
    type=click.FloatRange(0),
    metavar="T",
    help="For text: lower is safer, and 0 always takes the likeliest token. "
    f"Default: {CHAT_TEMPERATURE} for the answer of a chat model, and otherwise 1.",
)
@click.option(
    "--top-p",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="P",
    help="For text: draw only among the likeliest tokens whose probabilities add up to P. "
    f"Default: {PRETRAINED_TOP_P} for a pretrained model, and otherwise 1.",
)
@click.option(
    "--data",
    type=PATH,
    metavar="FILE",
    help="For a generator that reads fields such as a label: their rows, one for each sample.",
)
@last_option
@set_option
def sample_command(
    run: Path,
    count: int | None,
    out: Path | None,
    force: bool,
    seed: int | None,
    prompt: str | None,
    system: str | None,
    chat: bool | None,
    temperature: float | None,
    top_p: float | None,
    data: Path | None,
    last: bool,
    overrides: tuple[str, ...],
) -> None:
    """Make new data with RUN's model: rows as CSV, pictures as a PNG grid, or text."""
    trained = TrainedModel.open(run, last=last, overrides=overrides)
    check_output(out, sampling.SAMPLE_FILE, force=force, inputs=[data, *trained.data_paths])
    seed = trained.config.seed if seed is None else seed
    if isinstance(trained.objective, OwnLoss):
        trained = dataclasses.replace(trained, objective=trained.objective.for_sampling())
    if noise := trained.objective.noise:
        kind = "this model" if trained.config.has_own_loss else "a GAN"
        _refuse_options(kind, prompt=prompt, system=system, chat=chat, temperature=temperature, top_p=top_p)
        _sample_from_noise(trained, noise, count, seed, data, out)
    elif isinstance(trained.encoding, TextEncoding):
        _refuse_options("text", data=data, system=system, chat=chat)
        count = count or DEFAULT_CHARACTERS
        choose = _chooser(seed, count, temperature, top_p or 1.0)
        deliver(
            _characters(trained, trained.encoding, prompt or "", count, choose), out, sampling.SAMPLE_FILE
        )
    elif isinstance(trained.encoding, TokenEncoding):
        _refuse_options("text", data=data)
        chat = _is_chat(trained.encoding, chat, system)
        temperature = CHAT_TEMPERATURE if chat and temperature is None else temperature
        choose = _chooser(seed, count or sampling.DEFAULT_TOKENS, temperature, top_p or PRETRAINED_TOP_P)
        text = _tokens(trained, trained.encoding, prompt or "", system, count, choose, chat=chat)
        deliver(text, out, sampling.SAMPLE_FILE)
    else:
        raise InputError(f"{run} holds neither a GAN nor a model of text; use `trainer predict`")


def _refuse_options(kind: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"--{name.replace('_', '-')} does not apply to {kind}")


def _sample_from_noise(
    run: TrainedModel, noise: Noise, count: int | None, seed: int, data: Path | None, out: Path | None
) -> None:
    given, suffix = sampling.conditions(run, noise, data), out.suffix.lower() if out else ""
    print_notes(*given.notes)
    if noise.width is None:
        print_notes(f"Training took its noise from the field `{noise.field}`; this noise is standard normal.")
    count = count or max(map(len, given.fields.values()), default=0)
    if suffix != ".png" and (suffix == ".csv" or not sampling.makes_pictures(run.encoding)):
        check_csv_name(out)
        samples = sampling.generate(run, noise, count or DEFAULT_ROWS, seed, given)
        deliver(csv_pieces(map(run.encoding.decode, samples)), out, sampling.SAMPLE_FILE)
        return
    if not sampling.makes_pictures(run.encoding):
        raise InputError(
            "this model's samples are not pictures of 1 or 3 channels; write them to a .csv file"
        )
    if suffix != ".png" and out is not None:
        raise InputError(f"pictures are written to a .png or a .csv file, not to {out}")
    if count > MOST_PICTURES:
        raise InputError(f"a grid holds at most {MOST_PICTURES:,} pictures, not {count:,}")
    out = out or _unused_name("samples", ".png")
    samples = sampling.generate(run, noise, count or DEFAULT_PICTURES, seed, given)
    write_output(out, sampling.SAMPLE_FILE, [sampling.picture_grid(samples, run.encoding)])
    print_line(f"Wrote {out}")


def _unused_name(stem: str, suffix: str) -> Path:
    names = (Path(f"{stem}{f'-{number}' if number > 1 else ''}{suffix}") for number in itertools.count(1))
    return next(path for path in names if not path.exists())


def _chooser(seed: int, count: int, temperature: float | None, top_p: float) -> sampling.Chooser:
    for name, value in (("temperature", temperature), ("top-p", top_p)):
        if value is not None and not math.isfinite(value):
            raise InputError(f"--{name} must be a finite number, not {value}")
    return sampling.Chooser(seed, count, 1.0 if temperature is None else temperature, top_p)


def _characters(
    run: TrainedModel, encoding: TextEncoding, prompt: str, count: int, choose: sampling.Chooser
) -> Iterator[str]:
    notes: list[str] = []
    ids = encoding.to_ids(prompt, "the prompt", notes)
    print_notes(*notes)
    return itertools.chain([prompt], sampling.continue_text(run, encoding, ids, count, choose))


def _is_chat(encoding: TokenEncoding, chosen: bool | None, system: str | None) -> bool:
    """Whether to use the chat template. By default the model writes in the form that it last learned."""
    has_template = bool(template_source(encoding.files))
    if system is not None and chosen is False:
        raise InputError("--system does not apply with --no-chat")
    if chosen or system is not None:
        if not has_template:
            option = "--chat" if chosen else "--system"
            raise InputError(f"{option} applies only to a chat model, and this one has no chat template")
        return True
    if chosen is None and has_template and not isinstance(encoding, Conversations):
        print_notes(
            "The run trained on plain text, so it goes on from the prompt. For an answer, add --chat."
        )
    return chosen is None and isinstance(encoding, Conversations)


def _tokens(
    run: TrainedModel,
    encoding: TokenEncoding,
    prompt: str,
    system: str | None,
    count: int | None,
    choose: sampling.Chooser,
    *,
    chat: bool,
) -> Iterator[str]:
    """The prompt and what follows it; or in a chat, the answer alone."""
    from lockgrad_cli.inference.generation import chat_prompt, plain_prompt, write_text

    try:
        f"{system}{prompt}".encode()
    except UnicodeError:
        raise InputError("the prompt has bytes that are not UTF-8 text") from None
    if chat:
        return write_text(run, encoding, chat_prompt(encoding, prompt, system), count, choose)
    return itertools.chain([prompt], write_text(run, encoding, plain_prompt(encoding, prompt), count, choose))
