from lockgrad_cli.report.page import differences


def test_differences_are_the_dotted_keys_on_which_some_config_disagrees():
    first = {"seed": 0, "layers": [{"out": 8}, "relu"], "scheduler": {"milestones": [1, 2]}}
    second = {"seed": 0, "layers": [{"out": 16}, "relu"]}
    assert differences([first, second]) == [
        {"layers.0.out": "8", "scheduler.milestones": "[1, 2]"},
        {"layers.0.out": "16"},
    ]
