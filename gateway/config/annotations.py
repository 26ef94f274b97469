"""What the settings' type annotations say."""

from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def public_fields(section: type[BaseModel]) -> dict[str, FieldInfo]:
    """A section's settings under the names that a config file uses."""
    return {field.alias or name: field for name, field in section.model_fields.items()}


def alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation admits, without `None` and constraints."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation is NoneType else [annotation]
