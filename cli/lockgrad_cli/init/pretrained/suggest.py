"""The recipe for a pretrained model and the user's data."""

import dataclasses
import importlib
from pathlib import Path

from lockgrad.errors import ArgumentError
from lockgrad_cli.config.hints import model_name
from lockgrad_cli.data import Source
from lockgrad_cli.errors import InputError
from lockgrad_cli.init.recipe import Recipe, UserChoices
from lockgrad_cli.model.hub import model_files
from lockgrad_cli.model.pretrained import family_for


def for_pretrained(model: str, source: Source, choices: UserChoices) -> Recipe:
    try:
        files = model_files(model_name(model, Path.cwd()))
        job = family_for(files).job
    except ArgumentError as error:
        raise InputError(f"--pretrained: {error.problem}") from None
    recipes = importlib.import_module(f"lockgrad_cli.init.pretrained.{job}")
    recipe: Recipe = recipes.recipe(source, dataclasses.replace(choices, pretrained=files), files)
    return recipe
