"""Reads from a function what the model must give it."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from attrs import evolve

from turnkeep.actors.contracts.notes import is_field
from turnkeep.actors.contracts.schema_nodes import Schema
from turnkeep.actors.contracts.shapes import Member, member_of, object_shape
from turnkeep.actors.contracts.tool import ToolContext
from turnkeep.actors.tools.docstrings import parameter_descriptions


class Signature(NamedTuple):
    schema: Schema
    convert: Callable[[Mapping[str, Any]], dict[str, Any]]
    """From the model's arguments to the function's. Raises `ConversionError`."""
    context_names: list[str]


def read_signature(
    function: Callable[..., Any], original: object, schema: Mapping[str, Any] | None
) -> Signature:
    """Raises `TypeError`. With a `schema`, parameters need no types, and `**arguments` takes the rest."""
    members = []
    context_names = []
    takes_rest = False
    # What a partial has bound is the host's choice, not the model's.
    bound = function.keywords if isinstance(function, functools.partial) else {}
    descriptions = parameter_descriptions(inspect.cleandoc(original.__doc__ or ""))

    for name, parameter in inspect.signature(function).parameters.items():
        if name in bound:
            continue
        if schema is not None and parameter.kind is parameter.VAR_KEYWORD:
            takes_rest = True
            continue
        if schema is not None and parameter.annotation is parameter.empty:
            parameter = parameter.replace(annotation=Any)

        annotation = _annotation_of(parameter, getattr(original, "__globals__", {}))
        if annotation in (ToolContext, ToolContext | None):
            context_names.append(name)
        else:
            members.append(_member(parameter, annotation, descriptions.get(name)))

    if schema is not None:
        return Signature(*_by_schema(schema, members, takes_rest, {*bound, *context_names}), context_names)
    shape = object_shape(members)
    return Signature(shape.schema, shape.convert, context_names)


def _member(parameter: inspect.Parameter, annotation: Any, description: str | None) -> Member:
    try:
        member = member_of(
            parameter.name, annotation, parameter.default is parameter.empty, parameter.default
        )
    except TypeError as error:
        raise TypeError(f"in `{parameter.name}`, {error}") from None

    # What a bare class says of itself gives way to what the function says of this parameter.
    schema = member.shape.schema
    is_bare = isinstance(annotation, type) and not is_field(parameter.default)
    if description and (is_bare or "description" not in schema):
        return member._replace(shape=evolve(member.shape, schema=schema | {"description": description}))
    return member


def _by_schema(
    given: Mapping[str, Any], members: Sequence[Member], takes_rest: bool, reserved: Collection[str]
) -> tuple[Schema, Callable[[Mapping[str, Any]], dict[str, Any]]]:
    from turnkeep.actors.tools.json_schemas import read_schema

    schema, check = read_schema(given)
    shape = object_shape(members)
    named = {member.name for member in members}

    def is_rest(name: str) -> bool:
        return takes_rest and name not in named and name not in reserved

    for name in schema["properties"]:
        if name not in named and not is_rest(name):
            raise TypeError(f"its schema has `{name}`, but the function does not take that from the model")
    for member in members:
        if member.required and member.name not in schema["properties"]:
            raise TypeError(f"the function needs `{member.name}`, which its schema does not have")

    def convert(arguments: Mapping[str, Any]) -> dict[str, Any]:
        check(arguments)
        rest = {name: value for name, value in arguments.items() if is_rest(name)}
        values: dict[str, Any] = shape.convert(
            {name: arguments[name] for name in arguments if name not in rest}
        )
        return values | rest

    return schema, convert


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
