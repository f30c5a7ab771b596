from lockgrad_cli.train.profile import Profile
from tests.jobs import assert_same_run, run, trainer, training_of, write_job

BRANCHING = """
data: {type: synthetic, batch_size: 8, fields: {x: {shape: [16, 6], fill: 1}}}
network:
  layers:
    - type: switch
      cases: [{when: sum(x) < 0, layers: [{type: linear, name: never, out: 5}]}]
      default: [{type: linear, name: always, out: 5}]
loss: sum
"""


def test_a_profile_counts_the_work_of_the_kernels_that_ran(tmp_path):
    (tmp_path / "job.yaml").write_text(BRANCHING)
    training = training_of(tmp_path / "job.yaml")
    profile = Profile(training)
    training.advance(7)
    kernels = profile.kernels()
    operations = {each.layer: 0 for each in kernels}
    for each in kernels:
        operations[each.layer] += each.operations
    assert operations["always"] == 7 * 2 * (2 * 8 * 6 * 5)  # forward, and the weight's gradient
    assert not operations.get("never")
    assert [each.seconds for each in kernels] == sorted((each.seconds for each in kernels), reverse=True)


def test_profiling_lists_the_kernels_and_changes_no_bit(tmp_path):
    job = write_job(tmp_path, mode="static")
    output = trainer("run", job, "--profile", "--out", tmp_path / "profiled")
    assert all(word in output for word in ("matmul", "GFLOP/s", "GB/s", "100.0%"))
    assert_same_run(tmp_path / "profiled", run(job))


def test_only_a_compiled_step_is_profiled(tmp_path):
    assert "mode: static" in trainer("run", write_job(tmp_path, mode="eager"), "--profile", exit_code=2)
