"""What the thinker thinks under, which is all that the supervisor can change."""

from dataclasses import dataclass, replace

STYLES = {
    "default": "Follow one idea.",
    "analytical": "Take one thing apart, and explain why it works because of its parts.",
    "creative": "Imagine one vivid scene, with things that can be seen and touched.",
    "philosophical": "Doubt something obvious: say what seems true, but ask if it is.",
    "scientific": "State one concrete fact, with names and figures, and explain its cause.",
    "playful": "Wonder what would happen if one thing were different, and ask a question.",
    "investigative": "Notice one odd detail, and ask why it is so.",
}


@dataclass(frozen=True)
class Conditions:
    """`subject` is the user's own, and stays. Thoughts take the leads in `context` by turns."""

    subject: str = ""
    prompt: str = "default"
    context: tuple[str, ...] = ()
    temperature: float = 0.9
    interval: float = 5

    @property
    def instructions(self) -> str:
        return f"Think aloud, in two to four sentences of plain prose. {STYLES[self.prompt]}"

    def cue(self, number: int) -> str:
        about = [f"Think about this: {self.subject}"] if self.subject else []
        lead = [self.context[number % len(self.context)]] if self.context else []
        return "\n".join(about + lead) or "What is on your mind?"


@dataclass(frozen=True)
class Standing:
    """All that the supervisor carries from one review, and one process, to the next.

    `asked` is what the user set, and `safe` what held before the present run of declines.
    """

    asked: Conditions = Conditions()
    conditions: Conditions = Conditions()
    safe: Conditions = Conditions()
    trust: float = 0.5
    declines: int = 0
    quality: float | None = None
    changed: tuple[str, ...] = ()  # by the latest directive
    reviewed: int = 0  # the number of the last thought that was
    subject_since: int = 0  # the number of the last thought on another subject

    def resumed(self, asked: Conditions, last_thought: int) -> "Standing":
        """Only what the user has changed since last time replaces the supervisor's choices."""
        if asked.subject != self.asked.subject:
            return Standing(asked, asked, asked, self.trust, subject_since=last_thought)
        changes = {n: value for n, value in vars(asked).items() if value != getattr(self.asked, n)}
        conditions, safe = replace(self.conditions, **changes), replace(self.safe, **changes)
        return replace(self, asked=asked, conditions=conditions, safe=safe)
