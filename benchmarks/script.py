"""What is said in a turn, the same for every system: a question, one tool call, its result, an answer."""

import random
import string
from collections.abc import Iterator, Sequence
from itertools import zip_longest

QUESTION_BYTES = 200
ANSWER_BYTES = 400
MESSAGES_IN_A_TURN = 4

TOOL = "noop"
RESULT = "ok"

Line = tuple[str, str]
"""A message as who made it and its text. For a call, that is the tool's name."""


class WrongResult(Exception):
    """A system did other work than the workload asks for, so its figures mean nothing."""


def _make_prose() -> str:
    """Words as frequent as in a language. One repeated letter would cost a search index nothing."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(10_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return " ".join(chance.choices(words, weights, k=30_000))


_PROSE = _make_prose()


def _text(key: str, number: int, offset: int, size: int) -> str:
    start = (number * (QUESTION_BYTES + ANSWER_BYTES) + offset) % (len(_PROSE) - size)
    return f"{key} {number} {_PROSE[start : start + size]}"[: size - 1] + "."


def question(key: str, number: int) -> str:
    """It starts with its session and number, so a message that is misplaced or repeated is noticed."""
    return _text(key, number, 0, QUESTION_BYTES)


def answer(key: str, number: int, size: int = ANSWER_BYTES) -> str:
    return _text(key, number, QUESTION_BYTES, size)


def call_id(number: int) -> str:
    return f"call_{number}"


def identify(question_text: str) -> tuple[str, int]:
    key, number, _ = question_text.split(" ", 2)
    return key, int(number)


def session_keys(count: int) -> list[str]:
    return [f"user{number}" for number in range(count)]


def turn_lines(key: str, number: int) -> list[Line]:
    return [
        ("user", question(key, number)),
        ("call", TOOL),
        ("tool", RESULT),
        ("assistant", answer(key, number)),
    ]


def lines(key: str, turns: int) -> Iterator[Line]:
    for number in range(turns):
        yield from turn_lines(key, number)


def check_history(key: str, turns: int, history: Sequence[Line]) -> None:
    for place, (found, wanted) in enumerate(zip_longest(history, lines(key, turns))):
        if found != wanted:
            raise WrongResult(f"Message {place} of {key} is {found!r}, not {wanted!r}.")


def check_view(number: int, messages: int) -> None:
    """A model must be given all the turns before its own."""
    expect(messages // MESSAGES_IN_A_TURN, number, "The number of earlier turns that the model saw")


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise WrongResult(f"{what} is {found!r}, not {wanted!r}.")
