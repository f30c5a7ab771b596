"""The recipe for a pretrained language model: on a text file, or on conversations."""

from lockgrad.messages import quoted
from lockgrad_cli.data import Messages, Source, Text
from lockgrad_cli.data.decoding import read_text
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.data.tokenizer import Tokenizer
from lockgrad_cli.data.tokens import model_context, text_ids
from lockgrad_cli.errors import InputError
from lockgrad_cli.init.pretrained.network import parameter_count, pretrained_network
from lockgrad_cli.init.recipe import Commented, Recipe, UserChoices

LORA_FROM = 100_000_000  # parameters
LORA_RANK, LORA_RATE, FULL_RATE = 8, 1e-3, 1e-4
STEPS, EPOCHS = 300, 3
FEWEST_STEPS, MOST_EPOCHS = 60, 10  # Little data gets more epochs, since a few steps teach next to nothing.
BATCH_SIZE, LONGEST_WINDOW, FEWEST_WINDOWS = 4, 128, 40
BUCKETS = 2  # A deep model takes long to compile for each length.


def recipe(source: Source, choices: UserChoices, files: ModelFiles) -> Recipe:
    if isinstance(source, Text):
        tokens = len(text_ids(Tokenizer.of(files), read_text(source.path, source.encoding, [])))
        context = min(LONGEST_WINDOW, model_context(files), max(tokens // FEWEST_WINDOWS // 8 * 8, 16))
        text = choices.filled(source, context=context)
        sized = choices.sized(text, tokens // text.context, BATCH_SIZE)
        title = f"Teach {quoted(files.name)} to write text like that of {quoted(source.path.name)}."
        comments = {"context": "the tokens that the model sees at once", "validation": "the end of the text"}
    elif isinstance(source, Messages):
        lines = sum(bool(line.strip()) for line in read_text(source.path, None, []).split("\n"))
        sized = choices.sized(choices.filled(source, buckets=BUCKETS), lines, BATCH_SIZE)
        title = f"Teach {quoted(files.name)} to answer as the assistant does in {quoted(source.path.name)}."
        comments = {"buckets": "the lengths that batches are padded to; each is compiled"}
    else:
        raise InputError(
            f"{files.name} writes text, and learns from a .txt file or from JSON Lines of `messages`, "
            "without --target"
        )
    dataset, adapts = choices.load(sized), parameter_count(files) >= LORA_FROM
    rate = LORA_RATE if adapts else FULL_RATE
    return Recipe(
        title=title,
        source=sized,
        dataset=dataset,
        network=pretrained_network(files, LORA_RANK if adapts else None),
        loss=choices.loss,
        optimizer={
            "type": "adamw",
            "learning_rate": rate,
            "grad_clip": {"type": "global_norm", "clip_norm": 1.0},
        },
        scheduler=Commented(
            {"type": "one_cycle_lr", "phase_pct": 0.1, "end_learning_rate": 0}, "a warm-up, then a long fall"
        ),
        steps=STEPS,
        most_epochs=min(max(EPOCHS, FEWEST_STEPS * sized.batch_size // len(dataset.training)), MOST_EPOCHS),
        data_comments=comments,
    )
