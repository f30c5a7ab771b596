import pytest

from lockgrad_cli.data.table.formats import reader


@pytest.fixture(params=[1 << 21, 20], ids=["one chunk", "many chunks"])
def chunks(request, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_CHARACTERS", request.param)
