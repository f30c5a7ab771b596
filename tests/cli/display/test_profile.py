from lockgrad.backends.cpu.program import KernelTime
from lockgrad_cli.display.profile import print_profile


def test_kernels_stand_under_their_layers_and_small_ones_are_summed(screen):
    times = {"head": [30], "body": [25, 0.5, 40, 0.5], "spread": [0.5] * 6, "tiny": [0.5], "wee": [0.5]}
    kernels = [
        KernelTime(f"k{place}", layer, seconds, 1e9 * seconds, 0)
        for layer, parts in times.items()
        for place, seconds in enumerate(parts)
    ]
    output = screen(terminal=False)
    print_profile(kernels, steps=10)
    assert [" ".join(line.partition("%")[0].split()) for line in output.lines if "%" in line] == [
        *("body 66.0", "k2 40.0", "k0 25.0", "2 more kernels 1.0"),
        *("head 30.0", "k0 30.0", "spread 3.0", "2 more layers 1.0", "100.0"),
    ]


def test_the_operations_of_all_products_are_given_for_one_step(screen):
    kernels = [KernelTime("matmul", "a", 1, 30_000, 0), KernelTime("attention", "b", 1, 20_000, 0)]
    output = screen(terminal=False)
    print_profile(kernels, steps=10)
    assert output.lines[-1] == "A step's products take 5,000 floating-point operations."
