from lockgrad_cli.display.sweep import sweep_observer
from lockgrad_cli.sweep.results import TrialResult
from lockgrad_cli.sweep.space import SearchSpace
from lockgrad_cli.sweep.trials import plan_sweep
from tests.cli.sweep.jobs import small_job


def test_a_terminal_gets_a_bar_for_each_run_under_way_and_one_for_all(screen, tmp_path):
    plan = plan_sweep(small_job(tmp_path), [], SearchSpace.parse(None, "sgd,adam", []))
    first, second = plan.trials
    output = screen(encoding="ascii", columns=31)
    observer = sweep_observer()
    observer.started(plan, 2, 2, 2)
    observer.stepped(first, 0)
    observer.stepped(second, 10)
    observer.ended(TrialResult(first, "failed"))
    *_, run, whole, facts = output.lines
    observer.stopped()
    assert run.endswith("adam ==========----------  50%")
    assert whole == "all  ===============-----  75%"
    assert facts.startswith("1/2 runs - 1 failed - ")
