from pathlib import Path

import pytest

from lockgrad_cli.config import ConfigError, load_config
from tests.config_files import TOML, YAML, load, problem


@pytest.mark.parametrize(("name", "text"), [("job.yaml", YAML), ("job.toml", TOML)], ids=["yaml", "toml"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_a_file_reads_alike_however_it_was_saved(name, text, newline, encoding):
    assert load(text.replace("\n", newline).encode(encoding), name=name) == load()


@pytest.mark.parametrize(("name", "text"), [("a.yml", YAML), ("a.YAML", YAML), ("a.TOML", TOML), ("a", YAML)])
def test_the_suffix_may_be_spelt_in_any_way(name, text):
    assert load(text, name=name) == load()


@pytest.mark.parametrize(("name", "text"), [("job.yaml", YAML), ("job.toml", TOML)], ids=["yaml", "toml"])
def test_no_break_spaces_from_a_web_page_are_spaces(name, text):
    assert load(text.replace(" ", "\u00a0"), name=name) == load()


@pytest.mark.parametrize(("written", "read"), [("a\u00a0b", "a\u00a0b"), ("'a:\u00a0'", "a:\u00a0")])
def test_a_no_break_space_within_a_value_stays(written, read):
    assert load(YAML.replace("café", written)).name == read


def test_paths_and_the_default_name_come_from_the_file(tmp_path):
    config = load(YAML.replace("name: café\n", ""), name="mes données [1]/été 2.yaml")
    assert (config.name, config.data.path) == ("été 2", tmp_path / "mes données [1]" / "data.npz")


def test_a_path_climbs_out_of_a_linked_folder_as_the_system_does(tmp_path):
    (tmp_path / "real" / "configs").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real" / "configs")
    config = load(YAML.replace("data.npz", "../data.npz"), name="link/job.yaml")
    assert config.data.path == tmp_path / "real" / "data.npz"


def test_a_path_may_start_at_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert load(YAML.replace("data.npz", "~/data.npz")).data.path == tmp_path / "home" / "data.npz"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"# only a comment\n", "is empty"),
        (b"a,b\n1,2\n", "is not a table of keys"),
        (b"PK\x03\x04\x00\x00\x81", "not a text file"),
        (b"```yaml\nseed: 1\n```\n", "job.yaml:1: remove the Markdown fence"),
        (b"#" * 1_000_001, "larger than the limit of 1,000,000 bytes"),
    ],
    ids=["nothing", "comment", "csv", "zip", "fence", "large"],
)
def test_what_is_no_config_is_refused(content, cause):
    assert cause in problem(content)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("jbo.yaml", "no such file; did you mean `job.yaml`"), ("x/y", "trainer init"), (".", "is a folder")],
)
def test_a_file_that_is_not_there_is_refused(name, cause):
    load()
    with pytest.raises(ConfigError, match=cause):
        load_config(Path(name))
