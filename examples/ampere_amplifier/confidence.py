"""How likely the local model is to answer a prompt well."""

import bisect
import math
import re
from dataclasses import dataclass

LOCAL_ENOUGH = 0.55

# Each kind of task, what a small model is presumed to make of it, and the words that announce it.
_TASKS = {
    "code": (0.65, "code|function|bug|python|compile|script"),
    "problem_solving": (0.8, "solve|fix|plan|how (?:do|can|to)"),
    "analytical": (0.85, "analy[sz]e|compare|evaluate|difference"),
    "causal": (0.7, "why|cause|because"),
    "spatial": (0.6, "where|distance|layout|shape"),
    "creative": (0.75, "story|poem|imagine|invent"),
    "emotional": (0.7, "feel|sad|angry|happy"),
    "instructional": (0.65, "explain|teach|steps"),
    "social": (0.6, "friend|team|colleague"),
    "reflection": (0.75, "think|reflect|wonder"),
    "general": (0.55, ""),
}
_SIZES = (10, 30, 80, 200)
_OUTCOMES_TO_TRUST = 5
_SIGHTINGS_TO_KNOW = 20
_LEAST_FAMILIAR = 0.25


@dataclass(frozen=True)
class Experience:
    """With one kind and size of task. `average` is a moving one, of the local model's quality."""

    sightings: int = 0
    outcomes: int = 0
    average: float = 0.0


def task_of(prompt: str) -> str:
    found = (
        task for task, (_, words) in _TASKS.items() if re.search(rf"(?i)\b({words})\b", prompt)
    )
    return next(found, "general")


def size_of(prompt: str) -> int:
    return bisect.bisect(_SIZES, len(prompt.split()))


def confidence(prompt: str, task: str, experience: Experience) -> float:
    capability = _TASKS[task][0]
    is_proven = experience.outcomes >= _OUTCOMES_TO_TRUST
    familiarity = max(_LEAST_FAMILIAR, min(1, experience.sightings / _SIGHTINGS_TO_KNOW))
    weighted = (
        (capability, 0.35),
        (experience.average if is_proven else 0.8 * capability, 0.25),
        (1 - _difficulty(prompt), 0.20),
        (familiarity, 0.20),
    )
    return round(math.prod(max(0.01, signal) ** weight for signal, weight in weighted), 4)


def _difficulty(prompt: str) -> float:
    words, sentences = len(prompt.split()), max(1, len(re.findall(r"[.!?]+", prompt)))
    return min(
        1,
        0.35 * min(1, words / 200)
        + 0.25 * min(1, prompt.count("?") / 3)
        + 0.2 * min(1, words / sentences / 40)
        + 0.15 * ("```" in prompt)
        + 0.1 * bool(re.search(r"(?i)\b(then|step by step)\b", prompt)),
    )
