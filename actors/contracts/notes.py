"""Reads what follows the type in `Annotated`, without importing the libraries that it may come from."""

from collections.abc import Iterable, Iterator
from typing import Any

CONSTRAINING = {"annotated_types", "pydantic", "msgspec"}
"""A note from one of these is enforced or refused. Others are for other readers."""

NO_CONSTRAINT = {"Unit", "SkipJsonSchema", "PlainSerializer", "WrapSerializer"}
"""Their notes that say nothing of which values are right."""


def libraries_of(note: object) -> set[str]:
    kind = note if isinstance(note, type) else type(note)
    return {base.__module__.partition(".")[0] for base in kind.__mro__}


def is_field(note: object) -> bool:
    """Whether it was made by Pydantic's `Field`."""
    classes = {f"{base.__module__}.{base.__name__}" for base in type(note).__mro__}
    if "pydantic.v1.fields.FieldInfo" in classes or (
        "pydantic.fields.FieldInfo" in classes and not hasattr(note, "metadata")
    ):
        raise TypeError("a Field of Pydantic 1 cannot be enforced. Use Pydantic 2")
    return "pydantic.fields.FieldInfo" in classes


def unpacked(notes: Iterable[Any]) -> Iterator[Any]:
    """Single constraints, and descriptions as strings."""
    for note in notes:
        if is_field(note):
            yield from unpacked(note.metadata)
            if note.discriminator is not None:
                from pydantic import Discriminator

                given = note.discriminator
                yield Discriminator(given) if isinstance(given, str) else given
            if note.description:
                yield note.description
        elif getattr(note, "__is_annotated_types_grouped_metadata__", False):
            yield from unpacked(note)
        elif type(note).__name__ == "Doc" and hasattr(note, "documentation"):
            yield note.documentation
        elif not (type(note).__name__ in NO_CONSTRAINT and is_constraint(note)):
            yield note


def is_constraint(note: object) -> bool:
    return bool(libraries_of(note) & CONSTRAINING)


def needs_pydantic(note: object) -> bool:
    return "pydantic" in libraries_of(note) or hasattr(note, "__get_pydantic_core_schema__")
