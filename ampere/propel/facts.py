"""Finds the remembered facts that no longer hold."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ampere.bus.encoding.plain import plain
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.events.builtin import KnowledgeContradicted, Memory
from ampere.propel.phases import Perception, as_text, clip


def present_facts(trigger: Event, perception: Perception) -> dict[str, Any]:
    """Each field of the trigger that has a value is a fact too."""
    fields = {
        name: value for name, value in plain(trigger, AttachmentMap()).items() if value is not None
    }
    return fields | dict(perception.facts)


def contradictions(
    memories: Sequence[Memory], present: Mapping[str, Any]
) -> Iterator[KnowledgeContradicted]:
    for memory in memories:
        for subject, remembered in memory.facts.items():
            if subject in present and _loosely(present[subject]) != _loosely(remembered):
                yield KnowledgeContradicted(
                    entry=memory.id,
                    subject=subject,
                    remembered=remembered,
                    present=present[subject],
                )


def as_note(found: KnowledgeContradicted) -> str:
    before, now = (clip(as_text(value), 200) for value in (found.remembered, found.present))
    return f"Memory has {found.subject} as {before}, but now it is {now}."


def _loosely(value: object) -> object:
    return " ".join(value.casefold().split()) if isinstance(value, str) else value
