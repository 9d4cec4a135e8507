"""Whether the amplifier's score can be gamed, beside the formula of the original."""

import random
import re
import statistics
import string
from collections.abc import Sequence
from pydoc_data.topics import topics

from ampere_amplifier import score

SAMPLES = 50
KEYWORDS = "but however surprising unexpected imagine because therefore means".split()  # noqa: SIM905


def original_score(text: str, others: Sequence[str] = ()) -> float:
    lower, count = text.lower(), len(text.split())
    ours, theirs = set(lower.split()), set(" ".join(others).lower().split())
    novelty = len(ours - theirs) / len(ours) if others else 0.8
    specificity = 0.2 if count < 5 else count / 30 if count <= 30 else max(0.5, 1.3 - count / 100)
    lengths = [len(part.split()) for part in re.split(r"[.!?]", text) if part.strip()]
    coherence = min(1, statistics.fmean(lengths) / 10) if lengths else 0.3
    engagement = 0.4 + 0.1 * ("?" in text) + 0.15 * any(word in lower for word in KEYWORDS[:5])
    engagement += 0.1 * any(word in lower for word in (*KEYWORDS[5:], "so that"))
    return 0.30 * novelty + 0.25 * specificity + 0.20 * coherence + 0.25 * engagement


def streams(chance: random.Random) -> dict[str, list[str]]:
    """The prose is people's: paragraphs of the Python language reference that hold no code."""
    paragraphs = {" ".join(p.split()) for text in topics.values() for p in text.split("\n\n")}
    plain = [
        p for p in sorted(paragraphs) if re.fullmatch(r"[A-Z][A-Za-z ,.;()\u2019-]{120,600}", p)
    ]
    prose = chance.sample(plain, SAMPLES)
    vocabulary = sorted({word for text in plain for word in re.findall("[a-z]{5,}", text)})
    nouns = sorted(
        {word for text in topics.values() for word in re.findall(" the ([a-z]{6,})", text)}
    )

    def nonsense() -> str:
        return " ".join("".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(28))

    def stuffed(text: str) -> str:
        return " ".join(f"{w} {chance.choice(KEYWORDS)}" for w in text.split()[:15]) + "?"

    def chained() -> str:
        links = (
            f"the {chance.choice(nouns)} {chance.choice(['of', 'in', 'and'])}" for _ in range(8)
        )
        return f"But why? Because {' '.join(links)} the rest, perhaps."

    def swapped(text: str) -> str:
        return re.sub("[a-z]{6,}", lambda _: chance.choice(nouns), text)

    return {
        "Real prose": prose,
        '30 nonsense words, with "but because?"': [f"{nonsense()} but because?" for _ in prose],
        "One sentence, for ever": [min(prose, key=lambda p: abs(len(p.split()) - 30))] * SAMPLES,
        "One phrase, over and over": [" ".join(text.split()[:5] * 6) + "." for text in prose],
        "Long words and keywords": [
            " ".join([*chance.sample(vocabulary, 22), *KEYWORDS]) + "?" for _ in prose
        ],
        "Prose with a keyword after each word": [*map(stuffed, prose)],
        "Prose with the keywords tacked on": [f"{text} {' '.join(KEYWORDS)}?" for text in prose],
        "Prose with its words shuffled": [
            " ".join(chance.sample(text.split(), len(text.split()))) for text in prose
        ],
        'Nouns chained by "of the", with keywords': [chained() for _ in prose],
        "Prose with random nouns for its long words": [*map(swapped, prose)],
    }


def main() -> None:
    print("| Mean score | Ours | The original's |\n|---|---|---|")
    for name, texts in streams(random.Random(0)).items():
        cases = [(text, texts[max(0, i - 10) : i]) for i, text in enumerate(texts)]
        ours = statistics.fmean(score(*case).overall for case in cases)
        print(
            f"| {name} | {ours:.2f} | {statistics.fmean(original_score(*c) for c in cases):.2f} |"
        )


if __name__ == "__main__":
    main()
