"""The recipe for fine-tuning a pretrained model on folders of pictures."""

from lockgrad.messages import quoted
from lockgrad_cli.data import Images, Source
from lockgrad_cli.data.augment import ResizedCrop
from lockgrad_cli.data.images import find_pictures
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.errors import InputError
from lockgrad_cli.init.pretrained import sections
from lockgrad_cli.init.recipe import Recipe, UserChoices
from lockgrad_cli.model.pretrained import family_for

MOST_PARAMETERS_TUNED = 50_000_000
LORA_RATE, FULL_RATE = 2e-3, 2e-4


def recipe(source: Source, choices: UserChoices, files: ModelFiles) -> Recipe:
    if not isinstance(source, Images):
        raise InputError(f"{files.name} sorts pictures, so --data must hold a folder of them for each class")
    source = choices.sized(source, len(find_pictures(source.path, [])), source.pretrained_batch_size)
    # No flip: it would change the class of a letter, an arrow or a left hand.
    source = choices.filled(source, augment=(ResizedCrop(scale=(0.7, 1.0)),))
    dataset = choices.load(source)
    family = family_for(files)
    adapts = bool(family.lora_targets) and sections.parameter_count(files) > MOST_PARAMETERS_TUNED
    optimizer = sections.optimizer(LORA_RATE if adapts else FULL_RATE)
    if not adapts:  # The new head has far to go, and the rest has much to lose.
        optimizer["groups"] = [{"parameters": [family.output_layer], "lr_scale": 10}]
    model = sections.short_name(files)
    return Recipe(
        title=f"Sort the pictures of {quoted(source.path.name)} into their classes, with {model}.",
        source=source,
        dataset=dataset,
        network=sections.pretrained_network(files, adapts=adapts),
        loss=choices.loss,
        optimizer=optimizer,
        scheduler=sections.SCHEDULER,
        steps=80 if adapts else 300,
        most_epochs=10,
        data_comments={"augment": "add `flip` if a mirrored picture keeps its class"},
    )
