"""Loading the data once for all the runs that read it alike."""

from lockgrad_cli.config import JobConfig, to_tree
from lockgrad_cli.data import Dataset, Task
from lockgrad_cli.train.run import load_data

_BATCHING_KEYS = ("batch_size", "shuffle")


def data_key(config: JobConfig) -> str:
    """The same for any two configs that load the same dataset."""
    source = {key: value for key, value in to_tree(config.data).items() if key not in _BATCHING_KEYS}
    return repr((source, Task.of(config.loss), config.dtype, config.seed, config.network.init_from))


class DatasetCache:
    """Holds the dataset that was last asked for, and no other, since each may fill much of the memory."""

    def __init__(self) -> None:
        self._held: dict[str, Dataset] = {}

    def of(self, config: JobConfig) -> Dataset:
        key = data_key(config)
        if key not in self._held:
            self._held.clear()
            self._held[key] = load_data(config)
        return self._held[key]
