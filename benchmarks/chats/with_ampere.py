"""For `ampere serve`, with every default."""

from ampere import Agent, UserMessage


class Chat(Agent[UserMessage, str]):
    """Answer kindly."""

    model = "openai/gpt-6-luna"
