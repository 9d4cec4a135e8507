"""Keeps a run's prompts within their model's context, and a conversation within its bound."""

from collections.abc import Sequence
from dataclasses import replace

from ampere.bus.events.messages import Message
from ampere.bus.events.trims import Trim
from ampere.journal.call_ids import SUMMARY
from ampere.journal.conversation import MOST_CHARACTERS, Conversation, characters_in, turn_in
from ampere.journal.journal import Journal
from ampere.propel.loop.layout import Layout
from ampere.propel.loop.summaries import Summarize, SummaryModel, summarise
from ampere.relay import compaction
from ampere.relay.prompts import Prompt
from ampere.relay.trimming import tokens_of

_LONGEST_SUMMARY = 4000  # characters


class Compactor:
    def __init__(self, journal: Journal, summarize: Summarize | None, model: SummaryModel) -> None:
        self.conversation: Conversation | None = None  # as the run last recalled it
        self.asked = ""  # what the run perceived
        self.prompts: dict[str, Sequence[Message]] = {}  # the latest with tools, in each scope
        self.longest_result: int | None = None
        self._journal = journal
        self._summarize = summarize
        self._model = model
        # By the model, and the length of the prompt that it cut.
        self._trims: dict[tuple[str, int], tuple[bytes, Trim]] = {}

    @property
    def has_whole_conversation(self) -> bool:
        return self.conversation is not None and self.conversation.limit is None

    def layout(self, messages: Sequence[Message]) -> Layout:
        history = self.conversation.messages if self.conversation else ()
        return Layout.of(messages, history, self.asked)

    def earlier_trim(self, prompt: Prompt, model: str) -> Trim | None:
        """A prompt that continues one that was cut for this model is cut in the same way."""
        for (name, length), (digest, trim) in reversed(self._trims.items()):
            if name == model and prompt.digests[length : length + 1] == [digest]:
                return trim
        return None

    def note(self, prompt: Prompt, model: str, trim: Trim) -> None:
        self.longest_result = trim.results
        if trim != self.earlier_trim(prompt, model):
            self._trims.pop((model, len(prompt.messages)), None)
            self._trims[model, len(prompt.messages)] = prompt.digests[-1], trim

    def continues_compacted(self, messages: Sequence[Message]) -> bool:
        """Whether the prompt holds a conversation that was compacted before this run."""
        is_compacted = self.conversation and self.conversation.is_incomplete
        return bool(is_compacted and self.layout(messages).history)

    async def compact(
        self, call: str, messages: Sequence[Message], room: int, earlier: Trim | None, at: Layout
    ) -> Trim:
        summarize = None if SUMMARY in call else self._summarize
        longest = min(_LONGEST_SUMMARY, room // 3)
        pinned = at.opening(messages) if at.history else None, at.request
        trim = compaction.plan(messages, room, earlier, *pinned, stubs=True)
        # A window moves with each turn, so a summary of it would be made anew for each.
        is_window = at.history and not self.has_whole_conversation
        if summarize and not (is_window and trim.resume <= (at.request or 0) + 1):
            trim = compaction.plan(messages, room - longest // 3, earlier, *pinned, stubs=False)
        else:
            summarize = None
        summary = earlier and earlier.summary
        if not summary and self.conversation and at.history:
            summary = self.conversation.summary
        if summarize and trim.dropped > (earlier.dropped if earlier else 0):
            shown = replace(earlier or Trim(0, 0, 1, opening=trim.opening), results=trim.results)
            cut = trim.resume - (trim.resume == trim.task + 1)
            old, recalled = shown.apply(messages[:cut]), self._recalled(messages, at)
            # Named for what it covers, since a resumed run may have another model and plan.
            with self._journal.inside(f"{call}{SUMMARY}{cut}"):
                summary = (
                    await summarise(self._model, summarize, old, recalled, room, longest) or summary
                )
        return replace(trim, summary=summary or None) if trim.dropped else trim

    async def bounded(self, call: str, conversation: Conversation) -> Conversation:
        """Whatever the model could take, a conversation has a bound of its own."""
        self.conversation, messages = conversation, conversation.messages
        # The opening and the last request stay in any case, and so do their files.
        asked = [index for index, message in enumerate(messages) if message.role == "user"]
        staying = {*asked[:1], *asked[-1:]}
        files = (_weight(m) for index, m in enumerate(messages) if index not in staying)
        characters = sum(map(characters_in, messages)) + sum(files)
        has_gap = conversation.opening and not conversation.is_compacted
        if conversation.limit is not None or not (characters > MOST_CHARACTERS or has_gap):
            return conversation
        own = sum(tokens_of(replace(messages[index], text="")) for index in staying)
        room = own + (sum(map(tokens_of, messages)) - own) * MOST_CHARACTERS // max(characters, 1)
        trim = await self.compact(call, messages, room, None, Layout(range(len(messages)), None))
        return conversation.changed(compaction=conversation.compaction_after(trim, 0, 0))

    def _recalled(self, messages: Sequence[Message], at: Layout) -> set[str]:
        """What has been put before each request, this run's included."""
        pairs = [] if at.request is None else [(messages[at.request].text, self.asked)]
        for record in self.conversation.records if self.conversation else ():
            if turn_in(record).recalled and self.conversation:
                sent = self.conversation.sent[record.id][0]
                pairs.append((sent.text, turn_in(record).messages[0].text))
        return {sent.rpartition(said)[0] for sent, said in pairs if said}


def _weight(message: Message) -> int:
    """In characters. It keeps a conversation within 50 pictures and 10 MB, as providers ask."""
    return sum(4000 + len(file.data) // 50 for file in message.attachments if not file.is_text)
