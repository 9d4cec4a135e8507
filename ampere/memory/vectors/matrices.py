"""The vectors of the spaces that were searched lately, each as one matrix in this process."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from ampere.errors import ModelError
from ampere.memory.knowledge import SLOTS, entries, sizes, vectors
from ampere.relay.model import NEEDS_EMBEDDINGS
from ampere.retrieval.ranking import NEAREST

try:
    import numpy
except ImportError:
    raise ModelError(NEEDS_EMBEDDINGS) from None

_MOST_BYTES = 2**30


class Matrix:
    """Vectors by row. A row that has none is zero."""

    def __init__(self) -> None:
        self.rows = numpy.zeros((0, 0), "f4")
        self.is_settled = numpy.zeros(0, bool)  # it has a vector, or will never need one

    def grow(self, size: int) -> None:
        if (more := size - len(self.rows)) > 0:
            more = max(more, len(self.rows) // 8)
            self.rows = numpy.pad(self.rows, ((0, more), (0, 0)))
            self.is_settled = numpy.pad(self.is_settled, (0, more))

    def put(self, packed: dict[int, bytes]) -> None:
        """If a model's settings have changed the length of its vectors, the last one's holds."""
        self.grow(max(packed) + 1)
        self.is_settled[list(packed)] = True
        length = len(next(reversed(packed.values())))
        fitting = {row: vector for row, vector in packed.items() if len(vector) == length}
        new = numpy.frombuffer(b"".join(fitting.values()), "<f2").reshape(len(fitting), -1)
        if new.shape[1] != self.rows.shape[1]:
            self.rows = numpy.zeros((len(self.rows), new.shape[1]), "f4")
        self.rows[list(fitting)] = new

    def unsettled(self, size: int) -> list[int]:
        self.grow(size)
        return list(map(int, numpy.flatnonzero(~self.is_settled[:size])))

    def cosines(self, packed: bytes) -> Any:
        rows, query = self.rows, numpy.frombuffer(packed, "<f2").astype("f4")
        if not rows.size:
            return numpy.zeros(len(rows), "f4")
        if len(query) != rows.shape[1]:
            raise ModelError(
                f"the model gives {len(query)} dimensions, and gave {rows.shape[1]} before"
            )
        return numpy.einsum("ij,j->i", rows, query)  # BLAS would leave its threads spinning


class Cosines:
    """How near to a query each entry is, by its slot."""

    def __init__(self, by_first_slot: dict[int, Any]) -> None:
        self._spaces = {first: memoryview(cosines) for first, cosines in by_first_slot.items()}
        self.nearest: list[int] = []
        for first, cosines in by_first_slot.items():
            most = min(NEAREST, len(cosines))
            self.nearest += (numpy.argpartition(cosines, -most)[-most:] + first).tolist()

    def __call__(self, slot: int) -> float:
        row = slot % SLOTS
        cosines: Sequence[float] = self._spaces.get(slot - row, ())
        return cosines[row] if row < len(cosines) else 0


class Spaces:
    """Some spaces' matrices, each with its size, by its first slot."""

    def __init__(self, matrices: dict[int, tuple[Matrix, int]]) -> None:
        self._matrices = matrices

    def lacking(self) -> list[int]:
        """The slots that have no vector."""
        each = self._matrices.items()
        return [first + row for first, (matrix, size) in each for row in matrix.unsettled(size)]

    def settle(self, slots: Collection[int]) -> None:
        for slot in slots:
            self._matrices[slot - slot % SLOTS][0].is_settled[slot % SLOTS] = True

    def compare(self, query: bytes) -> Cosines:
        """Any thread may call it."""
        return Cosines(
            {first: it.cosines(query)[:size] for first, (it, size) in self._matrices.items()}
        )


class Matrices:
    """For one model. Only the projector's thread uses it."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._spaces: dict[int, Matrix] = {}  # by first slot, the last searched last
        self._position = 0

    def load(self, db: sa.Connection, spaces: Collection[str]) -> Spaces:
        return Spaces({s.first: (self._spaces[s.first], s.size) for s in self._load(db, spaces)})

    def _load(self, db: sa.Connection, spaces: Collection[str]) -> Sequence[Any]:
        used = db.execute(sizes, {"among": list(spaces)}).all()
        head = db.scalar(sa.select(sa.func.max(vectors.c.position))) or 0
        if head > self._position and self._spaces:
            self._read(db, vectors.c.position.between(self._position + 1, head))
        self._position = head
        new = [space for space in used if space.first not in self._spaces]
        for space in used:
            self._spaces[space.first] = self._spaces.pop(space.first, Matrix())
        if new:
            self._read(db, entries.c.space.in_([space.space for space in new]))
            self._evict(keeping=len(used))
        return used

    def _read(self, db: sa.Connection, which: Any) -> None:
        query = sa.select(entries.c.slot, vectors.c.vector).where(
            which, vectors.c.entry == entries.c.id, vectors.c.model == self._model
        )
        found: dict[int, dict[int, bytes]] = defaultdict(dict)
        for slot, vector in db.execute(query):
            found[slot - slot % SLOTS][slot % SLOTS] = vector
        for first in found.keys() & self._spaces.keys():
            self._spaces[first].put(dict(sorted(found[first].items())))

    def _evict(self, keeping: int) -> None:
        size = sum(matrix.rows.nbytes for matrix in self._spaces.values())
        while size > _MOST_BYTES and len(self._spaces) > keeping:
            size -= self._spaces.pop(next(iter(self._spaces))).rows.nbytes
