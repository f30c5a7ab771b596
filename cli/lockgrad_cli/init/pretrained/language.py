"""The recipe for a pretrained language model: on a text file, or on conversations."""

from lockgrad.messages import quoted
from lockgrad.zoo.decoder import Decoder
from lockgrad_cli.data import Messages, Source, Text
from lockgrad_cli.data.decoding import read_text
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.data.tokenizer import Tokenizer
from lockgrad_cli.data.tokens import model_context, text_ids
from lockgrad_cli.errors import InputError
from lockgrad_cli.init.pretrained import sections
from lockgrad_cli.init.recipe import Recipe, UserChoices
from lockgrad_cli.model.pretrained import family_for

LORA_FROM = 100_000_000  # parameters
LORA_RATE, FULL_RATE = 1e-3, 1e-4
STEPS, EPOCHS = 300, 3
FEWEST_STEPS, MOST_EPOCHS = 60, 10  # Little data gets more epochs, since a few steps teach next to nothing.
LONGEST_WINDOW, FEWEST_WINDOWS = 128, 40
BUCKETS = 2  # A deep model takes long to compile for each length.


def recipe(source: Source, choices: UserChoices, files: ModelFiles) -> Recipe:
    model = quoted(sections.short_name(files))
    if isinstance(source, Text):
        tokens = len(text_ids(Tokenizer.of(files), read_text(source.path, source.encoding, [])))
        context = min(LONGEST_WINDOW, model_context(files), max(tokens // FEWEST_WINDOWS // 8 * 8, 16))
        text = choices.filled(source, context=context)
        sized = choices.sized(text, tokens // text.context, source.pretrained_batch_size)
        title = f"Teach {model} to write text like that of {quoted(source.path.name)}."
        comments = {"context": "the tokens that the model sees at once", "validation": "the end of the text"}
    elif isinstance(source, Messages):
        lines = sum(bool(line.strip()) for line in read_text(source.path, None, []).split("\n"))
        sized = choices.sized(choices.filled(source, buckets=BUCKETS), lines, source.pretrained_batch_size)
        title = f"Teach {model} to answer as the assistant does in {quoted(source.path.name)}."
        comments = {"buckets": "the lengths that batches are padded to; each is compiled"}
    else:
        raise InputError(
            f"{files.name} writes text, and learns from a .txt file or from JSON Lines of `messages`, "
            "without --target"
        )
    dataset, adapts = choices.load(sized), sections.parameter_count(files) >= LORA_FROM
    family = family_for(files)
    assert issubclass(family, Decoder)
    return Recipe(
        title=title,
        source=sized,
        dataset=dataset,
        # Adapters on the attention alone pick up a style, but few facts.
        network=sections.pretrained_network(files, adapts=adapts, targets=family.blocks_name),
        loss=choices.loss,
        optimizer=sections.optimizer(LORA_RATE if adapts else FULL_RATE),
        scheduler=sections.SCHEDULER,
        steps=STEPS,
        most_epochs=min(max(EPOCHS, FEWEST_STEPS * sized.batch_size // len(dataset.training)), MOST_EPOCHS),
        data_comments=comments,
    )
