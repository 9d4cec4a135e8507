"""The one built-in event that users publish."""

from ampere.bus.events.attachment import Attachment
from ampere.bus.events.base import BUILTIN_PREFIX, Event


class UserMessage(Event):
    """What a person said in a chat. Unless its agent defines `key`, the thread is the key."""

    thread: str
    text: str
    attachments: tuple[Attachment, ...] = ()


# A program may well have a class of this name already.
UserMessage.__wire_name__ = f"{BUILTIN_PREFIX}UserMessage"
