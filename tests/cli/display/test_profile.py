from lockgrad.backends.cpu.program import KernelTime
from lockgrad_cli.display.profile import print_profile

KERNELS = [KernelTime(f"kernel_{number}", "layer", 0.01, 1e9, 0) for number in range(100)]


def test_a_terminal_gets_the_slowest_kernels_and_the_sum_of_the_rest(screen):
    output = screen(columns=100)
    print_profile(KERNELS, steps=10)
    assert "kernel_23" in output.raw_text and "kernel_24" not in output.raw_text
    assert next(line for line in output.lines if "76 more" in line).split()[0] == "76.0%"


def test_a_pipe_gets_every_kernel(screen):
    output = screen(terminal=False)
    print_profile(KERNELS, steps=10)
    assert sum("kernel_" in line for line in output.lines) == 100
