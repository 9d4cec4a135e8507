"""The elements through which a mind shows itself: in words, and in pictures."""

import os
from collections.abc import Sequence

from pydantic import Field

from ampere import Attachment, Context, ModelError
from ampere.plugins import NativeAction, Permission
from ampere_meditator.archml.values import Count, Duration, Share, Temperature
from ampere_meditator.events import Pictured, Stirred, Worked
from ampere_meditator.parts.base import Glimpse, Observer
from ampere_meditator.parts.observers import Impulse


class Speech(Observer):
    tag = "m-speech"
    topics = ("spoken", "speaking", "speech", "impulse")
    roles = ("voice", "utility")
    least = 200

    every: Count = 6
    threshold: Share = 0.6
    addressed_boost: Share = 0.25
    speak_tokens: Count = 200
    temperature: Temperature = 0.85

    def is_due(self, glimpse: Glimpse) -> bool:
        return super().is_due(glimpse) or (glimpse.addressed and glimpse.rested >= self.cooldown)

    async def work(self, ctx: Context[Stirred]) -> Worked:
        """Decide whether to speak. The words themselves are another run's."""
        heard = ctx.trigger.cue.get("addressed")
        prompt = (
            f"A mind is thinking:\n{ctx.trigger.text}\n\n"
            + (f"It has been spoken to. {heard}\n\n" if heard else "")
            + f"{self.prompt or 'It may speak aloud, and it may stay silent.'} Give what it would "
            "say as `gist`, with a `salience` from 0 to 1 for how much it wants to."
        )
        voice = self.voice("voice" if heard else "utility")
        impulse = await self.consult(ctx, voice, prompt, Impulse, 200)
        threshold = self.threshold - self.addressed_boost * bool(heard)
        speaks = impulse.passes(threshold)
        await self.report(
            ctx,
            "speech/impulse",
            **impulse.model_dump(),
            accepted=speaks,
            addressed=bool(heard),
            reason=f"the threshold is {threshold:.2f}",
        )
        return self.worked(speaks, say=impulse.gist if speaks else None)


class Image(Observer):
    tag = "m-image"
    topics = ("generated", "generating", "impulse")
    roles = ("utility",)
    least = 200

    every: Count = 8
    threshold: Share = 0.68
    cooldown: Duration = 300
    size: str = "1024x1024"
    style: str = ""
    painter: str = Field("gpt-image-1", alias="model")
    model: str = Field("", alias="decisionmodel")

    def needs(self) -> Sequence[Permission]:
        return () if self.seat.setting.dry else [NativeAction("image")]

    def obstacle(self) -> str | None:
        painter = self._painter
        is_openai = isinstance(painter, str) and painter.partition("/")[0] in (painter, "openai")
        return (
            "OPENAI_API_KEY is not set" if is_openai and not os.getenv("OPENAI_API_KEY") else None
        )

    @property
    def _painter(self) -> str:
        return self.seat.setting.image_model or self.painter

    async def work(self, ctx: Context[Stirred]) -> Worked:
        prompt = (
            f"A mind is thinking:\n{ctx.trigger.text}\n\nDescribe a picture that this calls up as "
            "`gist`, with a `salience` from 0 to 1 for how vivid it is."
        )
        impulse = await self.ask(ctx, prompt, Impulse)
        draws, scene = impulse.passes(self.threshold), f"{impulse.gist} {self.style}".strip()
        await self.report(
            ctx, "image/impulse", salience=impulse.salience, prompt=scene, accepted=draws
        )
        if draws:
            await self.report(ctx, "image/generating", generating=True)
            await self._draw(ctx, scene)
        return self.worked(draws)

    async def _draw(self, ctx: Context[Stirred], scene: str) -> None:
        setting, painter = self.seat.setting, self._painter
        name, size = getattr(painter, "name", painter), setting.image_size or self.size
        form = {} if "dall-e" in name else {"output_format": setting.image_format}
        settings = {"size": size, **form}
        try:
            picture = await ctx.ask(scene, Attachment, model=painter, settings=settings)
        except ModelError as error:
            await self.report(ctx, "image/error", message=str(error), prompt=scene)
            raise
        finally:
            await self.report(ctx, "image/generating", generating=False)
        mind = self.seat.mind
        await ctx.emit(Pictured(mind=mind, prompt=scene, picture=picture, model=name, size=size))
