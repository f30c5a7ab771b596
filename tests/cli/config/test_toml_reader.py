import pytest

from lockgrad_cli.config.document import Origin
from lockgrad_cli.config.toml_reader import read_toml
from tests.config_files import TOML, YAML, load, problem, problems

AWKWARD = """\
text = \"\"\"
[fake]
two = "1" # \\\"\"\"
\"\"\"\"
"a.b" . 'c' = 1979-05-27 07:32:00.5 # [ " {
[[net.layers]]
out = 1.5
[[net.layers]]
sizes = [ # none yet

  [1, 2], '''x
y''',
  { deep.er = { key = "]}" } },
]
[[net.layers.inner]]
[[net.layers.inner]]
"" = true
[ net . extra ]
last = 1"""


def test_toml_holds_the_same_tree_as_yaml():
    assert load(TOML, name="job.toml") == load(YAML)


@pytest.mark.parametrize(
    ("path", "line"),
    [
        (("a.b", "c"), 5),
        (("net", "layers", 0, "out"), 7),
        (("net", "layers", 1), 8),
        (("net", "layers", 1, "sizes", 0, 1), 11),
        (("net", "layers", 1, "sizes", 2, "deep", "er", "key"), 13),
        (("net", "layers", 1, "inner", 1, ""), 17),
        (("net", "extra", "last"), 19),
    ],
)
def test_every_key_knows_its_line(path, line):
    entry = read_toml(AWKWARD, Origin("a.toml", line=1))
    for key in path:
        entry = entry.get(str(key))
    assert entry.origin.line == line


def test_problems_come_with_their_lines():
    text = TOML.replace("out = 2", "out = 0").replace("epochs", "epoch")
    assert [line.split(": ")[:2] for line in problems(text, name="job.toml")] == [
        ["job.toml:13", "network.layers.2.out"],
        ["job.toml:21", "train.epoch"],
    ]


REFUSED = {
    "key twice": ("epochs = 6\n", "job.toml:22: this is not valid TOML: a key is given twice: `epochs = 6`"),
    "table twice": ("[data]\n", "job.toml:22: this is not valid TOML: a key is given twice: `[data]`"),
    "bare word": ("a = relu", "text needs quotes"),
    "open string": ('a = """' + 'x""' * 100_000, "not valid TOML"),
    "brackets": ("a = " + "[" * 1000 + "]" * 1000, "nested more than 100 deep"),
    "dots": ("a." * 100_000 + "a = 1", "nested more than 100 deep"),
    "both": ("a = " + ("{" + "a." * 90 + "a = ") * 20 + "1" + "}" * 20, "nested more than 100 deep"),
    "many": ("a = [" + "1," * 200_000 + "]", "more than 20,000 values"),
    "digits": ("a = " + "9" * 5000, "not valid TOML"),
    "hex digits": ("a = 0x" + "f" * 5000, "too large"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_their_cause(text, cause):
    assert cause in problem(TOML + text, name="job.toml")
