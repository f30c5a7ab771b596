import numpy as np

from lockgrad_cli.inference.writing import csv_pieces


def test_a_blank_is_an_empty_cell_and_never_an_empty_line():
    columns = {"a": np.array([np.nan, 1.5]), "b": np.array([None, ""], object)}
    assert "".join(csv_pieces([columns])) == "a,b\n,\n1.5,\n"
    assert "".join(csv_pieces([{"a": columns["a"]}])) == 'a\n""\n1.5\n'
