"""What an agent can put to a person, with `ctx.ask_person`."""

from ampere.propel.people.fields import (
    DateTimeField,
    NumberField,
    Option,
    SecretField,
    SelectionField,
    TextField,
    ToggleField,
)
from ampere.propel.people.surfaces import Answer, Card, Choice, Confirmation, Form, Slot

__all__ = [
    "Answer",
    "Card",
    "Choice",
    "Confirmation",
    "DateTimeField",
    "Form",
    "NumberField",
    "Option",
    "SecretField",
    "SelectionField",
    "Slot",
    "TextField",
    "ToggleField",
]
