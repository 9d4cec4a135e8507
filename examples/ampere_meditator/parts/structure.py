"""The elements that only say how a mind is set up."""

from typing import Annotated

from pydantic import Field

from ampere import Context, ModelError
from ampere_meditator.archml.values import Count, Duration, Factor, Flag, Length, Temperature
from ampere_meditator.events import Stirred, Worked
from ampere_meditator.parts.base import Component
from ampere_meditator.words import clipped

_LONGEST_BRIDGE = 400


class Society(Component):
    tag = "m-society"
    within = ()

    external_face: str = Field("", alias="external-face")


class Commons(Component):
    tag = "m-commons"
    within = ("m-society",)
    topics = ("gossip",)

    members: str = "all"

    @staticmethod
    def listed_in(members: str) -> list[str]:
        """None are listed where all are members."""
        return [] if members.strip() == "all" else members.replace(",", " ").split()


class Mind(Component):
    tag = "m-mind"
    within = ("", "m-society")
    topics = ("prompt", "attended", "pace", "interrupt", "interrupt-request")

    memory: str = ""
    interlocutor: str = ""
    pace: Duration = 8
    pace_sigma: Duration | None = None
    tail_length: Count | None = None
    bridge: Flag = False
    landing_opener: Flag = True
    speaking_pace_factor: Factor = 2.5
    speaking_tokens_factor: Factor = 0.35

    async def work(self, ctx: Context[Stirred]) -> Worked:
        """Write the bridge from a thought to what interrupts it."""
        prompt = (
            f"A mind was thinking:\n{ctx.trigger.text}\n\nThen it noticed:\n"
            f"{ctx.trigger.cue['noticed']}\n\nWrite one short sentence in the first person, "
            "in which it turns from the one to the other."
        )
        try:
            sentence = " ".join((await self.ask(ctx, prompt, tokens=90)).split())
        except ModelError:
            sentence = ""
        return self.worked(bridge=clipped(sentence, _LONGEST_BRIDGE))


class Stream(Component):
    tag = "m-stream"
    topics = ("chunk", "boundary", "state")
    roles = ("voice",)

    burst_tokens: Count = 350
    temperature: Temperature = 0.9
    prefill: Flag | None = None


class Prompt(Component):
    tag = "m-prompt"
    within = ("m-mind", "m-agent")
    topics = ("prompt",)


class Origin(Component):
    tag = "m-origin"
    topics = ("prompt",)

    key: str = "origin"
    pin: Flag = False


class Economy(Component):
    tag = "m-economy"
    within = ("m-mind", "m-agent")
    topics = ("energy", "arousal")

    budget: Annotated[Factor, Field(gt=0)] = 1
    cap: Factor | None = None
    est_in_price: Factor = 0.15
    est_out_price: Factor = 1

    @property
    def hard_cap(self) -> float:
        return 2 * self.budget if self.cap is None else self.cap


class Socket(Component):
    tag = "m-ws"
    within = ("m-mind", "m-agent")

    port: Annotated[Length, Field(le=65535)] = 7627


class Console(Component):
    tag = "m-console"
    within = ("m-mind", "m-agent")
