import functools
import threading
from typing import Annotated

import pytest
import trio

from tests.support.tool_calls import context_in
from turnkeep.actors.contracts.tool import Tool, ToolContext, ToolError
from turnkeep.actors.tools import user_functions
from turnkeep.actors.tools.function import tool


@tool(repeatable=True, policy="ask")
async def weather(city: Annotated[str, "In English."], context: "ToolContext", days: "int" = 1):
    """Today's weather.

    Or later.
    """
    return {"city": city, "days": days, "for": context.sender}


def test_the_signature_and_docstring_describe_the_tool():
    assert isinstance(weather, Tool)
    assert (weather.spec.name, weather.repeatable, weather.policy) == ("weather", True, "ask")
    assert weather.spec.description == "Today's weather.\n\nOr later."
    assert weather.spec.parameters == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "In English."},
            "days": {"type": "integer", "default": 1},
        },
        "required": ["city"],
        "additionalProperties": False,
    }


async def test_a_tool_can_be_invoked_or_called_as_the_plain_function():
    expected = {"city": "Oslo", "days": 1, "for": "ada"}

    assert await weather.invoke({"city": "Oslo"}, context_in()) == expected
    assert await weather("Oslo", context_in()) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "`city` is missing"),
        ({"city": None}, "`city` must be a string, but got null"),
        ({"city": "Oslo", "days": "2"}, "`days` must be an integer"),
        ({"citty": "Oslo"}, "did you mean `city`"),
        ({"city": "Oslo", "context": {}}, "`context` is unknown"),
        (["Oslo"], "must be an object"),
    ],
)
async def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ToolError, match=message):
        await weather.invoke(arguments, context_in())


async def test_exceptions_pass_through():
    @tool
    def divide(function: int) -> "OnlyForTypeCheckers":  # noqa: F821
        return 1 / function

    with pytest.raises(ZeroDivisionError):
        await divide.invoke({"function": 0}, context_in())


async def test_a_sync_tool_runs_in_a_thread_and_emits_on_the_loop():
    emitted = []

    @tool
    def where(context: ToolContext):
        context.emit("hello")
        return threading.get_ident()

    context = context_in(emit=lambda text: emitted.append((text, threading.get_ident())))
    assert await where.invoke({}, context) != threading.get_ident()
    assert emitted == [("hello", threading.get_ident())]

    user_functions.INLINE.set(True)
    assert await where.invoke({}, context) == threading.get_ident()


async def test_cancellation_abandons_a_sync_tool():
    release = threading.Event()

    @tool
    def hang(context: ToolContext):
        context.emit("started")
        release.wait()

    with trio.CancelScope() as scope:
        await hang.invoke({}, context_in(emit=lambda text: scope.cancel()))
    release.set()

    assert scope.cancelled_caught


async def test_methods_partials_and_decorated_functions_become_tools():
    class Shop:
        async def price(self, item: str, currency: str):
            return f"{item} in {currency}"

    bound = functools.partial(Shop().price, currency="NOK")

    @functools.wraps(Shop().price)
    def decorated(**arguments):
        return Shop().price(**arguments)

    assert list(tool(bound).spec.parameters["properties"]) == ["item"]
    assert await tool(bound).invoke({"item": "tea"}, context_in()) == "tea in NOK"
    assert await tool(decorated).invoke({"item": "tea", "currency": "EUR"}, context_in()) == "tea in EUR"


def untyped(city): ...
def variadic(*cities: str): ...
def binary(data: bytes): ...
def unknown(city: "City"): ...  # noqa: F821
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (untyped, "`city` has no type"),
        (variadic, "`cities` is variadic"),
        (binary, "in `data`, bytes has no JSON form"),
        (unknown, "the type of `city` cannot be found"),
        (generator, "is a generator"),
        (lambda: None, "Give one with name="),
        ("weather", "Give options by name"),
    ],
)
def test_an_unsupported_signature_is_refused_at_decoration(function, message):
    with pytest.raises(TypeError, match=message):
        tool(function)
