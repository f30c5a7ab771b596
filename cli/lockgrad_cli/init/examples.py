"""The example jobs: `configs/` in a checkout, and `lockgrad_cli/examples` in an installed wheel."""

from collections.abc import Mapping
from pathlib import Path

from lockgrad_cli.errors import InputError

DEFAULT_EXAMPLE = "digits"

_CONFIG_SUFFIXES = (".yaml", ".toml")


def examples() -> dict[str, Path]:
    """Each example's config by name. A YAML example goes by its stem, and a TOML one by its file name."""
    package = Path(__file__).parents[1]
    folder = package / "examples" if (package / "examples").is_dir() else package.parents[1] / "configs"
    paths = sorted(path for path in folder.iterdir() if path.suffix in _CONFIG_SUFFIXES)
    return {path.name.removesuffix(".yaml"): path for path in paths}


def find_example(name: str) -> Path:
    known = examples()
    if (path := known.get(name.removesuffix(".yaml"))) is None:
        raise InputError(f"there is no example named `{name}`; choose from {', '.join(known)}")
    return path


def describe_example(config: Path) -> str:
    """The first line of an example's opening comment."""
    return config.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def example_files(config: Path, destination: Path) -> dict[Path, bytes]:
    """What to write for a copy of the example at `destination`: its config, and the files that it names."""
    files = {destination: config.read_bytes()}
    for path in sorted(config.parent.rglob("*")):
        name = path.relative_to(config.parent).as_posix()
        if path.is_file() and path.suffix not in _CONFIG_SUFFIXES and name.encode() in files[destination]:
            files[destination.parent / name] = path.read_bytes()
    return files


def require_new(config: Path) -> None:
    if config.exists() or config.is_symlink():
        raise InputError(f"{config} already exists; choose another name with --out")


def write_new_files(config: Path, files: Mapping[Path, bytes]) -> list[Path]:
    """Write a config and what it needs, and overwrite nothing. Returns the files that were not yet there."""
    require_new(config)
    for path, content in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise InputError(f"{path} already exists and differs; choose another folder with --out")
    missing = [path for path in files if not path.exists()]
    # The config comes last, so that the same command can be tried again after a failure.
    for path in sorted(missing, key=lambda path: path == config):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(files[path])
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error
    return missing
