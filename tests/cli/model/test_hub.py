"""Downloads, from a server on loopback that answers as huggingface.co does."""

import hashlib
import importlib.util
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import close_session, constants

from lockgrad.errors import ArgumentError
from lockgrad_cli.model.hub import INDEX, model_files, weight_paths
from lockgrad_cli.system import WINDOWS

COMMIT = "0123456789" * 4
NAME = "owner/model"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        name = path.partition(f"/resolve/{COMMIT}/")[2]
        if hub.refusal and (name or hub.refusal[1] != "GatedRepo"):  # Anyone may list a gated model.
            self.answer(b"{}", *hub.refusal)
        elif "/tree/" in path:
            listing = [{"type": "file", "path": x, "size": len(hub.files[x]), "oid": x} for x in hub.files]
            self.answer(json.dumps(listing).encode())
        elif not name:
            self.answer(json.dumps({"id": NAME, "sha": COMMIT}).encode())
        elif name in hub.files:
            hub.fetched.add(name)
            self.answer(hub.files[name], is_cut=name == hub.cut)
        else:
            self.answer(b"{}", 404, "EntryNotFound")

    do_HEAD = do_GET  # noqa: N815

    def answer(self, body, status=200, error="", is_cut=False):
        self.send_response(status)
        tag = hashlib.sha256(body).hexdigest()
        headers = {"Content-Length": len(body), "ETag": tag, "X-Repo-Commit": COMMIT, "X-Error-Code": error}
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET" and not is_cut:
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def point_at(monkeypatch, port):
    address = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.refusal, server.cut, server.fetched = None, None, set()
    server.files = {"config.json": b"{}", "tokenizer.json": b"{}", "model.safetensors": b"weights"}
    point_at(monkeypatch, server.server_port)
    settings = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False, "HF_HUB_ETAG_TIMEOUT": 60}
    settings["HF_HUB_DISABLE_SYMLINKS"] = WINDOWS  # The library may have been imported before lockgrad.
    for key, value in (
        settings | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_DISABLE_TELEMETRY": True}
    ).items():
        monkeypatch.setattr(constants, key, value)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the library's retries
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    close_session()
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()
    close_session()


@pytest.fixture
def disconnect(hub, monkeypatch):
    with socket.socket() as deaf:  # It has a port and does not listen.
        deaf.bind(("127.0.0.1", 0))
        yield lambda: point_at(monkeypatch, deaf.getsockname()[1])


def test_only_the_files_that_are_needed_are_fetched(hub):
    needed = set(hub.files)
    hub.files |= dict.fromkeys(["pytorch_model.bin", "modeling.py", "vocab.txt", "onnx/config.json"], b"0")
    files = model_files(NAME)
    assert (files.revision, hub.fetched) == (COMMIT, needed - {"model.safetensors"})
    assert [path.read_bytes() for path in weight_paths(files)] == [b"weights"]
    assert hub.fetched == needed


def test_a_cached_model_needs_no_network(hub, disconnect):
    files = model_files(NAME)
    paths = weight_paths(files)
    disconnect()
    assert model_files(NAME) == files
    assert weight_paths(files) == paths


def test_no_network_is_named(disconnect):
    disconnect()
    with pytest.raises(ArgumentError, match=r"cannot reach huggingface\.co"):
        model_files(NAME)


def test_weights_that_the_cache_lacks_need_the_network(disconnect):
    files = model_files(NAME)
    disconnect()
    with pytest.raises(ArgumentError, match=r"cannot reach huggingface\.co"):
        weight_paths(files)


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        ((401, "GatedRepo"), "is gated: accept its terms"),
        ((404, "RepoNotFound"), "no folder or model named owner/model"),
        ((404, "RevisionNotFound"), "has no branch, tag or commit"),
        ((403, ""), "answered the request for owner/model with 403"),
    ],
)
def test_a_refusal_is_explained(hub, refusal, words):
    hub.refusal = refusal
    with pytest.raises(ArgumentError, match=words):
        model_files(NAME, "main")


def test_a_cut_download_is_refused_and_can_be_repeated(hub):
    hub.cut = "model.safetensors"
    with pytest.raises(ArgumentError, match="broke off"):
        weight_paths(model_files(NAME))
    hub.cut = None
    assert weight_paths(model_files(NAME))[0].read_bytes() == b"weights"


def test_a_pickle_is_not_fetched(hub):
    hub.files["pytorch_model.bin"] = hub.files.pop("model.safetensors")
    with pytest.raises(ArgumentError, match="a pickle can run code"):
        weight_paths(model_files(NAME))
    assert "pytorch_model.bin" not in hub.fetched


def test_a_shard_lies_beside_its_index(hub):
    hub.files[INDEX] = json.dumps({"weight_map": {"a": "../other.safetensors"}}).encode()
    with pytest.raises(ArgumentError, match="must name safetensors files beside it"):
        weight_paths(model_files(NAME))


def test_a_path_that_does_not_exist_is_no_name(hub, tmp_path):
    with pytest.raises(ArgumentError, match="neither a folder nor a name"):
        model_files("models/old/bert")
    with pytest.raises(ArgumentError, match="is no folder"):
        model_files(str(tmp_path / "bert"))


def test_the_missing_extra_is_named(hub, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ArgumentError, match=r"pip install .\.\[pretrained\]"):
        model_files(NAME)
