"""What a member and its sub-agents have spent, over all their wakings."""

from ampere.config import Budget
from ampere_meditator.parts.base import Seat
from ampere_meditator.parts.structure import Economy
from ampere_meditator.recollection import Recollection

_CHARACTERS_A_TOKEN = 4
_PACES = ((0.5, 1), (0.25, 2), (0.1, 4), (0, 10))  # above this energy, this much slower
_SLOWEST_PACE = 30


class SpendTracker:
    def __init__(self, seat: Seat) -> None:
        self.economy = seat.first(Economy)
        self.spent = 0.0
        self._seat = seat

    @property
    def budgets(self) -> list[Budget]:
        if not self.economy:
            return []
        return [Budget(dollars=self.economy.hard_cap, per="ever", allow_unpriced=True)]

    async def weigh(self) -> None:
        """As billed, or else as estimated."""
        seat = self._seat
        names = {each.mind for each in seat.with_helpers()}
        state = await Recollection(seat.runtime, seat.mind).state()
        spent = self._estimate(state.cut_read, state.cut_written) / _CHARACTERS_A_TOKEN
        for row in await seat.runtime.spend():
            if row.agent in names:
                is_billed = row.dollars and not row.unpriced
                estimate = 0 if is_billed else self._estimate(row.input_tokens, row.output_tokens)
                spent += max(row.dollars, estimate)
        self.spent = spent

    def _estimate(self, read: int, written: int) -> float:
        prices = self.economy
        return (read * prices.est_in_price + written * prices.est_out_price) / 1e6 if prices else 0

    @property
    def energy(self) -> float:
        return max(0, 1 - self.spent / self.economy.budget) if self.economy else 1

    @property
    def slowness(self) -> int:
        return next((factor for least, factor in _PACES if self.energy > least), _SLOWEST_PACE)

    @property
    def is_empty(self) -> bool:
        return self.economy is not None and self.spent >= self.economy.hard_cap > 0
