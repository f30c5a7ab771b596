import itertools

from hypothesis import given
from hypothesis import strategies as st

from lockgrad.compiler.memory import pack


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 500)), max_size=25))
def test_buffers_that_are_live_together_never_overlap(buffers):
    lives = [range(min(one, other), max(one, other) + 1) for one, other, _ in buffers]
    sizes = {key: size for key, (_, _, size) in enumerate(buffers)}
    moments = [[key for key, life in enumerate(lives) if moment in life] for moment in range(10)]
    arena = pack(moments, sizes)
    for live in moments:
        spans = sorted((arena.offsets[key], arena.offsets[key] + sizes[key]) for key in live)
        assert all(stop <= start for (_, stop), (start, _) in itertools.pairwise(spans))
        assert all(start % 64 == 0 and stop <= arena.size for start, stop in spans)


def test_a_chain_needs_room_for_two():
    assert pack(itertools.pairwise(range(50)), dict.fromkeys(range(50), 640)).size == 1280
