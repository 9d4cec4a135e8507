"""A mind that is awake: its rhythm of bursts, and what breaks in on it."""

import asyncio
import random
import time
from contextlib import suppress

from ampere import LimitError, Record
from ampere_meditator import frame, waking
from ampere_meditator.arbiter import Arbiter
from ampere_meditator.chronicle import State
from ampere_meditator.events import (
    Bid,
    BurstDue,
    ClockDue,
    Offered,
    SpeechDue,
    Spoke,
    Stirred,
    Thought,
)
from ampere_meditator.faculties import Faculties
from ampere_meditator.member import Member
from ampere_meditator.parts.base import Component, Seat
from ampere_meditator.parts.memory import Memory
from ampere_meditator.parts.speech import Speech
from ampere_meditator.parts.structure import Mind, Stream
from ampere_meditator.utterance import Said, until_cut, utter
from ampere_meditator.wire import Wire, now
from ampere_meditator.words import clipped

_SHORTEST_TICK = 0.3
_LONGEST_BACKOFF = 8
_FEWEST_TOKENS = 60
_CLOSING_TOKENS = 130
_CLOSING_SECONDS = 30
_SETTLING_SECONDS = 5
_COMMIT_EVERY = 25
_MOST_WAITING = 100
_PLAIN_BRIDGE = "Something calls me away from that."


class Awake(Member):
    def __init__(self, seat: Seat, wire: Wire, society: list[Seat]) -> None:
        super().__init__(seat, wire)
        self._mind, self._stream = seat.the(Mind), seat.the(Stream)
        self._facts = [*waking.given_facts(seat)]
        self._arbiter = Arbiter(seat)
        self._faculties = Faculties(self, society, self.offer, self.speak)
        self._peers = {peer.mind for peer in society if peer is not seat}
        self._roused, self._hushed = asyncio.Event(), asyncio.Event()
        # Held over an urgent bid, and over reading the bids, so that none cuts its own burst.
        self._attending = asyncio.Lock()
        self._speaking = asyncio.Lock()
        prefill = self._stream.prefill
        self._prefill = self._stream.voice().prefill if prefill is None else prefill
        self._doubts_prefill = self._prefill and prefill is None
        self._addressed: str | None = None
        self._waiting = self._boundaries = 0
        self._backoff = 1
        self._was_silent = False
        self._why_sleep = ""
        self._offers: set[asyncio.Task[None]] = set()

    # Its day

    async def come_to(self, state: State, identity: str) -> None:
        known = {row["name"]: row for row in await self.kept.rows(self.kept.memories("fact"))}
        for fact in self._facts:
            before = known.get(fact.name)
            if not before or (before["text"], before["pinned"]) != (fact.text, fact.pinned):
                await self.runtime.publish(fact)
        for position, offered in state.offered.items():  # which a crash left undecided
            await self._decide(offered, position)
        if told := waking.on_waking(self.seat, state, identity):
            await self.offer(told, self._mind)

    async def go_on(self) -> None:
        await self._faculties.start()
        if speech := await self.kept.unfinished(SpeechDue):
            self.in_background(self._speak(*speech))
        if burst := await self.kept.unfinished(BurstDue):
            await self._think(*burst, self._roused)
        bursts, most = 0, self.seat.setting.max_bursts
        while not self.drowsy.is_set() and bursts != most:
            if self.spending.is_empty:
                await self._give_out(f"it has spent ${self.spending.spent:.3g}")
                break
            began, bursts = time.monotonic(), bursts + 1
            said = await self._burst(self._roused)
            if said and said.error and "over budget" in said.error:
                await self._give_out(said.error)
            elif said and said.event.ending != "superseded":
                await self._boundary(said)
                if bursts != most:
                    await self._rest(began)
            elif not self.drowsy.is_set():
                await self._keep_house()

    async def _give_out(self, why: str) -> None:
        self._why_sleep, self.failure = "I have spent all that I was given.", None
        await self.notice("cap", f"goes to sleep at its hard cap: {why}")
        self.drowsy.set()

    def put_to_sleep(self) -> None:
        super().put_to_sleep()
        self._roused.set()

    async def wind_down(self) -> None:
        await self._faculties.stop(0 if self.drowsy.is_set() else _SETTLING_SECONDS)
        self.drowsy.set()
        await asyncio.gather(*self._offers)
        await self.offer(waking.before_sleep(self.seat, self._why_sleep), self._mind)
        async with self._speaking:  # which that has cut short
            await self.stop_chores()
        await self.cancel_runs(f"{self.name} went to sleep")
        late = asyncio.Event()
        timer = asyncio.get_running_loop().call_later(_CLOSING_SECONDS, late.set)
        if said := await self._burst(late, _CLOSING_TOKENS):
            self._show_boundary(said)
        timer.cancel()

    # What reaches it

    async def listen_to(self, text: str) -> None:
        if self._waiting >= _MOST_WAITING:
            raise LimitError(f"{self.name} has {_MOST_WAITING} messages waiting already")
        speaker = self._mind.interlocutor or "Someone"
        bid = Bid(text, 1, urgent=True, source="External", type="UserInput", speaker=speaker)
        self._addressed = clipped(bid.text, 2000)
        await self.offer(bid, self._mind)

    def hear(self, record: Record) -> None:
        super().hear(record)
        match event := record.event:
            case Offered() if event.mind == self.seat.mind:
                self._offers.add(offer := self.in_background(self._decide(event, record.position)))
                offer.add_done_callback(self._offers.discard)
            case _ if self.drowsy.is_set():
                pass
            case ClockDue() if event.mind == self.seat.mind:
                self._faculties.on_clock(event.part)
            case Spoke():
                self._faculties.overhear(event)
            case Thought(ending="completed") if event.mind in self._peers:
                self.in_background(self._faculties.at_boundary(event.mind, None))

    async def _decide(self, offered: Offered, position: int) -> None:
        bidder = next((part for part in self.seat.parts if part.id == offered.part), self._mind)
        await self.offer(offered.bid, bidder, position)

    async def offer(self, bid: Bid, bidder: Component, position: int | None = None) -> None:
        decided = self._arbiter.decide(bid, bidder, self.spending.energy, position)
        about = {"type": bid.type, "reason": decided.bid.reason, "text": decided.bid.text}
        claim = {**about, "source": bid.source, "salience": bid.salience, "urgent": bid.urgent}
        self.show("attention/bid", **claim, clearsTail=bid.clears_tail)
        async with self._attending:
            await self.runtime.publish(decided)
            self._waiting += bid.urgent
            claim["salience"] = decided.bid.salience
            self.show("attention/decision", **claim, accepted=decided.accepted, why=decided.why)
            if bid.urgent:
                self.show("attention/urgent", **about)
                self._roused.set()
                self._hushed.set()

    # Thinking

    async def _burst(self, cut: asyncio.Event, tokens: int | None = None) -> Said | None:
        """None if it was cut before it began."""
        mind = self._mind
        async with self._attending:
            if not self.drowsy.is_set():
                self._roused.clear()
            state = await self.kept.state()
        seen = frame.noticed(state)
        self._waiting = len(state.pending) - len(seen.taken)
        has_tail = not seen.breaker and mind.wired("tailsrc", self.seat.the(Memory))
        tail = (await self.kept.latest(state, frame.tail_length(self.seat) if has_tail else 0)).text
        bridge = ""
        if mind.bridge and tail and seen.bids and not tokens:
            cue = {"noticed": clipped(seen.text, 1000)}
            turning = Stirred(mind=self.seat.mind, part=mind.id, text=tail[-600:], cue=cue)
            run = await until_cut(self.seat, turning, cut)
            if cut.is_set():
                return None
            bridge = (run.output and run.output.result["bridge"]) or _PLAIN_BRIDGE
        is_adrift = seen.bids or tail.endswith("\n") or self._was_silent
        number, opener = state.bursts + 1, bool(mind.landing_opener and self._prefill and is_adrift)
        inserted = frame.insertions(seen, bridge, opener, number)
        due = BurstDue(
            mind=self.seat.mind,
            number=number,
            instructions=frame.instructions(self.seat, state, await self.kept.pinned()),
            request=frame.request(self._prefill),
            tokens=tokens or self._tokens(),
            tail=tail,
            inserted=(("gap", " "), *inserted) if opener and not seen.bids else inserted,
            taken=seen.taken,
            kind="clear" if seen.breaker else "redirect" if seen.bids else "continue",
            episode=seen.breaker.episode if seen.breaker else None,
            prefill=self._prefill,
        )
        if seen.bids:
            self.wire.touch(self.name, "attended")
        return await self._think(due, None, cut)

    def _tokens(self) -> int:
        tokens = self._stream.burst_tokens
        thinned = max(_FEWEST_TOKENS, round(tokens * self._mind.speaking_tokens_factor))
        return min(tokens, thinned) if self._speaking.locked() else tokens

    async def _think(self, due: BurstDue, id: str | None, cut: asyncio.Event) -> Said:
        def show(text: str) -> None:
            self.wire.send(self.name, "thought_fragment", content=text, complete=False)

        self.show(
            "mind/frame",
            frameKind=due.kind,
            system=due.instructions,
            instruction=due.request,
            frame=due.tail + due.prefix,
            prefix=due.prefix,
        )
        self._show_state("streaming", "idle")
        if due.prefix and not id:
            show(due.prefix)
        patient = self._stream.voice().is_embedded  # it may be loading, or busy with another
        said = await utter(self.seat, due, id, cut, show, patient=patient)
        self._show_state("idle", "streaming")
        if said.event.ending != "superseded":
            self._adapt(due, said)
        return said

    def _adapt(self, due: BurstDue, said: Said) -> None:
        """A model that refuses a prefill, or adds nothing to one, gets the tail another way."""
        is_silent = not said.event.text.strip()
        has_failed = is_silent and bool(said.error or self._was_silent)
        if self._doubts_prefill and (due.tail or due.prefix):
            self._prefill ^= has_failed
            self._doubts_prefill = is_silent or not due.prefill
        if is_silent and self._was_silent and not said.error and not due.prefill:
            advice = "the model says nothing; one that reasons first needs more burstTokens"
            self.in_background(self.notice("silence", advice))
        self._was_silent = is_silent and not said.error
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF) if said.error else 1

    def _show_state(self, state: str, previous: str) -> None:
        self.wire.send(self.name, "status", state=state, previousState=previous, timestamp=now())

    def _show_boundary(self, said: Said) -> None:
        thought = said.event
        assert isinstance(thought, Thought)
        self.show(
            "stream/boundary",
            reason=thought.ending,
            burstIndex=thought.number,
            burstChars=len(thought.text),
            **({"error": said.error} if said.error else {}),
        )

    async def _boundary(self, said: Said) -> None:
        self._show_boundary(said)
        await self.notice("stream", said.error and f"a burst failed: {said.error}")
        await self._keep_house()
        if said.error:
            self.failure = None if self._boundaries else said.error
            return
        self.failure, self._boundaries = None, self._boundaries + 1
        # Not if newer words have come meanwhile, which no burst has yet dealt with.
        heard = None if self._roused.is_set() else self._addressed
        if await self._faculties.at_boundary(self.seat.mind, heard) and self._addressed is heard:
            self._addressed = None
        if self._boundaries % _COMMIT_EVERY == 0:
            self.commit_meanwhile(f"{self._boundaries} bursts awake")

    async def _keep_house(self) -> None:
        """Also after a burst that was cut, since every one might be."""
        await self.weigh_spending()
        self._faculties.consolidate(state := await self.kept.state())
        tail = min(state.length - state.floor, frame.tail_length(self.seat))
        self.show(
            "memory/state", tailLen=tail, recentLen=len(state.recent), storyLen=len(state.story)
        )
        await self.carrying_on(self.vault.write(), "vault", "the vault is behind")

    async def _rest(self, began: float) -> None:
        mind, pace = self._mind, self.seat.setting.pace
        sigma = mind.pace / 4 if mind.pace_sigma is None else mind.pace_sigma
        slowness: float = self._backoff * self.spending.slowness
        slowness *= mind.speaking_pace_factor if self._speaking.locked() else 1
        tick = (random.gauss(mind.pace, sigma) if pace is None else pace) * slowness
        if pace is None or self._backoff > 1:
            tick = max(tick, _SHORTEST_TICK)
        self.show("mind/pace", tickMs=round(1000 * tick))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._roused.wait(), max(0, began + tick - time.monotonic()))

    # Speaking

    async def speak(self, voice: Speech, gist: str, addressed: str | None) -> None:
        state = await self.kept.state()
        thought = (await self.kept.latest(state, voice.window)).text
        request = (
            f"You have been thinking:\n{thought}\n\n" + f"{addressed}\n\n" * bool(addressed)
        ) + f"You want to say this: {gist}\n\nSay it aloud now. Write only the words you speak."
        due = SpeechDue(
            mind=self.seat.mind,
            part=voice.id,
            number=state.bursts,
            instructions=self._mind.prompt,
            request=request,
            tokens=voice.speak_tokens,
        )
        await self._speak(due, None)

    async def _speak(self, due: SpeechDue, id: str | None) -> None:
        def show(text: str) -> None:
            self.wire.send(self.name, "speech_fragment", content=text)

        async with self._speaking:
            if self.drowsy.is_set() and not id:
                return
            self._hushed.clear()
            self.show("speech/speaking", speaking=True)
            patient = self._stream.voice().is_embedded
            said = await utter(self.seat, due, id, self._hushed, show, patient=patient)
            text, ending = said.event.text, said.event.ending
            self.show("speech/boundary", chars=len(text), reason=ending, text=text)
            self.show("speech/speaking", speaking=False)
        await self.notice("speech", said.error and f"speaking failed: {said.error}")
