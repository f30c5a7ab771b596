import numpy as np
import pytest

from lockgrad_cli.errors import InputError
from lockgrad_cli.job.suggest import suggest
from tests.data_files import written
from tests.tables import noise, table


def without_header(folder, separator, *columns):
    return written(
        folder, "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("grade", ["10-10-10", "12-12-12", "20-10-10"]),
        ("day", ["2024-01-01", "2024-02-01"]),
        ("store_id", range(100, 140)),
        ("children", [0, 1, 2, "3+"]),
    ],
)
def test_a_target_of_codes_or_ids_holds_classes(tmp_path, name, values):
    recipe = suggest(table(tmp_path, a=np.arange(120) / 10, **{name: np.resize(values, 120)}), name)
    assert (recipe.loss, recipe.dataset.encoding.classes) == ("cross_entropy", [*map(str, values)])


def test_a_target_that_identifies_the_rows_is_refused_with_the_way_out(tmp_path):
    data = table(tmp_path, **noise(200))
    with pytest.raises(InputError, match=r"too many for classes.*--set loss=mse"):
        suggest(data, "id")
    assert suggest(data, "id", ["loss=mse"]).loss == "mse"


@pytest.mark.parametrize(("separator", "users", "items", "count"), [("::", 3, 4, 8), ("\t", 90, 160, 2000)])
def test_a_log_with_no_header_has_ids(tmp_path, separator, users, items, count):
    random = np.random.default_rng(0)
    user, item = np.divmod(random.permutation(users * items)[:count], items)
    times = random.integers(874_000_000, 893_000_000, count)
    data = without_header(tmp_path, separator, user + 1, item + 10, random.integers(1, 6, count), times)
    assert suggest(data, "column_3").source.ids == ["column_1", "column_2"]
    assert suggest(data, "column_2").loss == "cross_entropy"


def test_amounts_with_no_header_are_no_ids(tmp_path):
    first, second = np.random.default_rng(0).integers(0, 300, (2, 1000))
    assert (
        suggest(without_header(tmp_path, ",", first, second, first + second / 2), "column_3").source.ids == []
    )


def test_rows_with_no_target_do_not_count_towards_a_share(tmp_path):
    assert suggest(table(tmp_path, a=np.arange(40) / 2, y=[""] * 39 + [1.5]), "y").source.validation is None
