"""Turns a typed Python function into a tool."""

import functools
import inspect
import threading
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, get_args, overload

import trio
from attrs import evolve, field, frozen

from turnkeep.actors.contracts.conversion import ConversionError
from turnkeep.actors.contracts.event_loops import trio_only
from turnkeep.actors.contracts.model import TOOL_NAME, ToolSpec
from turnkeep.actors.contracts.shapes import Member, object_shape, shape_of
from turnkeep.actors.contracts.tool import Policy, Tool, ToolContext, ToolError
from turnkeep.actors.tools.user_functions import call

P = ParamSpec("P")
R = TypeVar("R")


@frozen
class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function that it was made from."""

    function: Callable[P, R] = field(kw_only=True)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> FunctionTool[P, R]: ...


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    repeatable: bool = ...,
    name: str | None = ...,
    policy: Policy = ...,
    aliases: Sequence[str] = ...,
) -> FunctionTool[P, R]: ...


@overload
def tool(
    *, repeatable: bool = ..., name: str | None = ..., policy: Policy = ..., aliases: Sequence[str] = ...
) -> _Decorator: ...


def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    repeatable: bool = False,
    name: str | None = None,
    policy: Policy = "allow",
    aliases: Sequence[str] = (),
) -> Any:
    """Make a typed function, sync or async, into a tool.

    The model reads the docstring and the signature; `Annotated[int, "text"]` describes a parameter. A
    parameter of type `ToolContext` is filled in by the runtime. Say `repeatable=True` if a call that a crash
    interrupted may be run again. A sync function runs in a thread, which cancellation abandons.
    `aliases` are the tool's earlier names, which pending calls and policies may still use.
    """
    if function is None:
        return functools.partial(tool, repeatable=repeatable, name=name, policy=policy, aliases=aliases)
    if isinstance(function, FunctionTool):
        function = function.function
    if not callable(function):
        raise TypeError(f"@tool takes a function, not {function!r}. Give options by name: @tool(name=...)")

    original = _original(function)
    name = original.__name__ if name is None else name
    try:
        _check(original, name, policy)
        _check_aliases(aliases)
        members, context_names = _read_signature(function, original)
    except TypeError as error:
        raise TypeError(f"Cannot make the tool {name!r}: {error}.") from None
    shape = object_shape(members)

    def convert(arguments: Mapping[str, Any]) -> Any:
        try:
            return shape.convert(arguments)
        except ConversionError as error:
            raise ToolError(f"Wrong arguments for {name}: {error}") from None

    def check(arguments: Mapping[str, Any]) -> None:
        convert(arguments)

    @trio_only
    async def invoke(arguments: Mapping[str, Any], context: ToolContext) -> object:
        values = convert(arguments)
        if context_names:
            values |= dict.fromkeys(context_names, _for_any_thread(context))
        return await call(function, **values)

    spec = ToolSpec(name, inspect.cleandoc(original.__doc__ or ""), shape.schema)
    return FunctionTool(
        spec, invoke, repeatable, policy, aliases=tuple(aliases), check=check, function=function
    )


def _original(function: Any) -> Any:
    """The function behind partials, decorators and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _original(function.func)
    return function if hasattr(function, "__name__") else function.__call__


def _check(original: object, name: str, policy: str) -> None:
    if not TOOL_NAME.fullmatch(name):
        raise TypeError("a name is 1 to 64 ASCII letters, digits, `_` or `-`. Give one with name=...")
    if policy not in get_args(Policy):
        raise TypeError(f"its policy is {policy!r}. Use 'allow', 'ask' or 'deny'")
    if inspect.isgeneratorfunction(original) or inspect.isasyncgenfunction(original):
        raise TypeError("it is a generator. Return the result, and show progress with ToolContext.emit")


def _check_aliases(aliases: Sequence[str]) -> None:
    if isinstance(aliases, str) or not all(isinstance(a, str) and TOOL_NAME.fullmatch(a) for a in aliases):
        raise TypeError(f"its aliases are {aliases!r}. Give a list of the names that it had before")


def _read_signature(function: Callable[..., Any], original: object) -> tuple[list[Member], list[str]]:
    """The parameters that the model gives, and the names of those that take the context."""
    members = []
    context_names = []
    # What a partial has bound is the host's choice, not the model's.
    bound = function.keywords if isinstance(function, functools.partial) else {}

    for name, parameter in inspect.signature(function).parameters.items():
        if name in bound:
            continue

        annotation = _annotation_of(parameter, getattr(original, "__globals__", {}))
        if annotation in (ToolContext, ToolContext | None):
            context_names.append(name)
            continue

        try:
            shape = shape_of(annotation)
        except TypeError as error:
            raise TypeError(f"in `{name}`, {error}") from None
        members.append(Member(name, shape, parameter.default is parameter.empty, parameter.default))

    return members, context_names


def _annotation_of(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    name = parameter.name
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"`{name}` is {parameter.kind.description}. Use plain named parameters")
    if parameter.annotation is parameter.empty:
        advice = "For a method, use tool(instance.method)" if name == "self" else f"Write `{name}: str`, say"
        raise TypeError(f"`{name}` has no type. {advice}")

    # One at a time, so that a return type that is imported only for type checkers does no harm.
    holder = types.SimpleNamespace(__annotations__={name: parameter.annotation})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)[name]
    except (NameError, AttributeError, SyntaxError) as error:
        raise TypeError(
            f"the type of `{name}` cannot be found ({error}). Define it at module level"
        ) from None


def _for_any_thread(context: ToolContext) -> ToolContext:
    """The same context, with an `emit` that crosses to the event loop when it has to."""
    token = trio.lowlevel.current_trio_token()
    loop_thread = threading.get_ident()

    def emit(text: str) -> None:
        if threading.get_ident() == loop_thread:
            context.emit(text)
            return

        with suppress(trio.RunFinishedError):
            trio.from_thread.run_sync(context.emit, text, trio_token=token)

    return evolve(context, emit=emit)
