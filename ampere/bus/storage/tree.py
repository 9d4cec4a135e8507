"""A Merkle tree over the log's digests. Pruned events leave only the roots of their subtrees."""

import re
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import NamedTuple

from ampere.bus.storage.rows import DIGEST
from ampere.errors import UsageError

_SHOWN = 12  # bytes of each subtree's digest
_WRITTEN = _SHOWN * 4 // 3
_HEAD = re.compile(r"(\d{1,18}):([\w-]+)", re.ASCII)


class Subtree(NamedTuple):
    """It covers `size` positions from `first` on. Its size is a power of two."""

    first: int
    size: int
    digest: bytes

    @property
    def last(self) -> int:
        return self.first + self.size - 1


def push(subtrees: list[Subtree], new: Subtree) -> None:
    """Add one that comes after the others, and join it to its sibling for as long as it has one."""
    while subtrees and _are_siblings(left := subtrees[-1], new):
        subtrees.pop()
        new = Subtree(left.first, 2 * left.size, sha256(left.digest + new.digest).digest()[:DIGEST])
    subtrees.append(new)


def _are_siblings(left: Subtree, right: Subtree) -> bool:
    is_next = left.size == right.size and left.first + left.size == right.first
    return is_next and (left.first - 1) % (2 * left.size) == 0


def joined(subtrees: Iterable[Subtree]) -> list[Subtree]:
    found: list[Subtree] = []
    for subtree in sorted(subtrees):
        push(found, subtree)
    return found


def unknown(first: int, last: int) -> Iterator[Subtree]:
    """Stands for events whose digests are lost."""
    while first <= last:
        size = 1 << (last - first + 1).bit_length() - 1
        size = min(size, (first - 1) & (1 - first) or size)
        yield Subtree(first, size, bytes(DIGEST))
        first += size


class HeadDigest(NamedTuple):
    """The roots that cover a log up to a position.

    They are not hashed into one, since pruning may later merge the last few into a larger subtree.
    """

    position: int
    roots: list[str]

    @classmethod
    def of(cls, subtrees: list[Subtree]) -> "HeadDigest":
        roots = [urlsafe_b64encode(subtree.digest[:_SHOWN]).decode() for subtree in subtrees]
        return cls(subtrees[-1].last if subtrees else 0, roots)

    @classmethod
    def parse(cls, text: str) -> "HeadDigest":
        parts = _HEAD.fullmatch("".join(text.split()))
        if not parts or len(parts[2]) != _WRITTEN * int(parts[1]).bit_count():
            raise UsageError("that is not a whole head digest, as `ampere verify` prints one")
        return cls(int(parts[1]), re.findall("." * _WRITTEN, parts[2]))

    def __str__(self) -> str:
        return f"{self.position}:{''.join(self.roots)}"
