"""What a prompt already holds, so that Recall does not add it again."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_TOOLS_USED = re.compile(r" \(used [\w, -]+\)$")  # as `Lesson.of` ends a lesson
_LEAST_RELEVANCE = 0.35


@dataclass(frozen=True)
class Held:
    """`turns` has each turn's request and answer, as its default lesson words them.

    `memories` are the ids of those recalled in these turns. An entry whose facts are `outdated`
    is never held, since Observe has something to say of it. If `is_compacted`, the lessons of
    this key's runs are turns that the model can look up for itself. If `only_marks`, a hook
    makes the prompt and may leave the conversation out, so what is held is recalled all the same.
    """

    turns: Collection[tuple[str, str]]
    memories: Collection[str]
    outdated: Callable[[Any], object]
    is_compacted: bool
    only_marks: bool

    def has_turn(self, entry: Any) -> bool:
        worded = entry.situation, _TOOLS_USED.sub("", entry.lesson)
        return worded in self.turns and not self.outdated(entry)

    def has_memory(self, entry: Any) -> bool:
        return entry.id in self.memories and not self.outdated(entry)

    def worth_a_place(self, entries: Sequence[Any], relevance: Mapping[int, float]) -> list[Any]:
        """A turn that was compacted away comes back only if it matches better than those kept."""
        held = {entry.slot for entry in entries if self.has_turn(entry)}
        bar = max([_LEAST_RELEVANCE, *(relevance[slot] for slot in held)])

        def is_old_turn(entry: Any) -> bool:
            is_turn = entry.scope == "key" and entry.run and not (entry.failure or entry.facts)
            return bool(self.is_compacted and is_turn)

        others = (entry for entry in entries if entry.slot not in held)
        return [e for e in others if not is_old_turn(e) or relevance[e.slot] >= bar]
