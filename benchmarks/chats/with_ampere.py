"""For `ampere serve`, with every default but the number of runs at once."""

from ampere import Agent, UserMessage


class Chat(Agent[UserMessage, str]):
    """Answer kindly."""

    model = "openai/gpt-6-luna"
    max_concurrent = 1000
