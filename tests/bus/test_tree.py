"""The Merkle tree behind the head digest."""

from hypothesis import given
from hypothesis import strategies as st

from ampere.bus.storage.tree import HeadDigest, Subtree, joined, unknown


def leaves(positions):
    return [Subtree(position, 1, position.to_bytes(16)) for position in positions]


@given(
    st.integers(1, 200), st.lists(st.tuples(st.integers(1, 200), st.integers(1, 70)), max_size=5)
)
def test_pruning_any_positions_leaves_the_digest_as_it_was(head, spans):
    every = set(range(1, head + 1))
    gaps, pruned = [], set()
    for first, size in spans:
        new = every.intersection(range(first, first + size)) - pruned
        gaps, pruned = joined([*gaps, *leaves(new)]), pruned | new
    digest = HeadDigest.of(joined(leaves(every)))
    assert HeadDigest.of(joined([*gaps, *leaves(every - pruned)])) == digest
    assert HeadDigest.parse(f" {digest}\n") == digest


@given(st.integers(1, 10**12), st.integers(0, 10**12))
def test_missing_events_are_covered_by_few_aligned_subtrees(first, more):
    found = list(unknown(first, first + more))
    assert [it.first for it in found] == [first, *(it.last + 1 for it in found[:-1])]
    assert found[-1].last == first + more and len(found) < 90
    assert all((it.first - 1) % it.size == 0 for it in found)
