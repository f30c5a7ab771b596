import pytest
from click.testing import CliRunner

from lockgrad_cli.commands import main
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.summary import Summary
from lockgrad_cli.system import WINDOWS
from tests.cli.runs.samples import sample_run
from tests.pages import Page


def report(out, *runs):
    result = CliRunner().invoke(main, ["report", *map(str, runs), "--out", str(out)])
    assert result.exit_code == 0, result.output
    return Page(out.read_text(encoding="utf-8"))


MARKUP = "&lt;script" if WINDOWS else "<script>"  # Windows has no `<` in names.


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    sweep = tmp_path_factory.mktemp("sweep")
    sample_run(sweep / "a", scale=3, config="seed: 0\noptimizer: {learning_rate: 0.5}\n")
    sample_run(sweep / "b", scale=1, config="seed: 0\noptimizer: {learning_rate: 0.25}\n")
    sample_run(sweep / MARKUP, status="failed", reason="<script>why", config="seed: 0\n<script>: <script>\n")
    return report(sweep / "page.html", sweep)


def test_a_folder_of_runs_is_listed_best_first_with_final_metrics(page):
    assert [text for text in page.texts if text in ("a", "b", MARKUP)][:3] == ["b", "a", MARKUP]
    assert {"0.02000", "0.06000", "99.00%"} <= set(page.texts)


def test_each_chart_overlays_every_run(page):
    identifiers = {value for name, value in page.attributes if name == "id"}
    assert {f"linear{chart}-run-{run}" for chart in range(4) for run in range(3)} <= identifiers


def test_only_the_keys_that_differ_are_listed(page):
    assert page.texts[page.texts.index("optimizer.learning_rate: ") + 1] == "0.25"
    assert "seed: " not in page.texts


def test_a_users_text_stays_text_and_nothing_is_fetched(page):
    assert "script" not in page.tags and "<script>why" in page.texts
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith(("href", "src")))


def test_a_run_with_no_step_yet_has_a_page(tmp_path):
    RunFolder.create(tmp_path / "run", Summary(name="job"), "seed: 0\n").close()
    assert "killed" in report(tmp_path / "new" / "page.html", tmp_path / "run").texts


def test_the_table_has_the_best_weights_and_says_if_they_miss_the_baseline(tmp_path):
    best = {"step": 40, "val_loss": 0.015, "val_accuracy": 0.9}
    sample_run(tmp_path / "run", best=best, baseline={"val_accuracy": 0.95})
    texts = report(tmp_path / "page.html", tmp_path / "run").texts
    start = texts.index("done, and no better than the baseline")
    assert texts[start + 1 : start + 5] == ["0.01500", "90.00%", "95.00%", "0.01048"]


@pytest.mark.parametrize("name", ["data.csv", "run/config.yaml", "run/metrics.jsonl"])
def test_only_a_report_is_replaced_without_force(tmp_path, name):
    sample_run(tmp_path / "run")
    (tmp_path / "data.csv").write_text("a,b\n")
    out, before = tmp_path / name, (tmp_path / name).read_bytes()
    result = CliRunner().invoke(main, ["report", str(tmp_path / "run"), "--out", str(out)])
    assert (result.exit_code, out.read_bytes()) == (2, before)
    assert report(out, tmp_path / "run", "--force").tags[0] == "html"


def test_an_earlier_report_is_replaced_wherever_it_was_made(tmp_path):
    sample_run(tmp_path / "run")
    report(tmp_path / "page.html", tmp_path / "run")
    assert report((tmp_path / "page.html").rename(tmp_path / "moved.html"), tmp_path / "run").tags


def test_a_folder_without_runs_is_refused(tmp_path):
    result = CliRunner().invoke(main, ["report", str(tmp_path), "--out", str(tmp_path / "page.html")])
    assert result.exit_code == 2 and list(tmp_path.iterdir()) == []
