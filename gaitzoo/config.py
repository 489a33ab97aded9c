"""Frozen, validated settings."""

import dataclasses
from typing import Any, Self, dataclass_transform

import pydantic

from gaitzoo.errors import explain, unknown


@dataclass_transform(
    frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,)
)
def frozen[T](cls: type[T]) -> type[T]:
    """Make a frozen dataclass that checks its fields' types and refuses unknown ones."""
    rules = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=rules)  # type: ignore[return-value]


@frozen
class Settings:
    """Base of model configs, recipes and the like."""

    def with_options(self, /, **options: Any) -> Self:
        """Return a copy with these fields changed."""
        types = {field.name: field.type for field in dataclasses.fields(self)}
        for name, value in options.items():
            if name not in types:
                raise ValueError(unknown("option", name, types))
            # pydantic would read `flip = true` as a probability of 1.
            if isinstance(value, bool) and types[name] not in (bool, bool | None):
                raise ValueError(f"{name} is not a switch, so it cannot be {str(value).lower()}")
        try:
            return dataclasses.replace(self, **options)
        except pydantic.ValidationError as error:
            raise ValueError(f"bad option for {type(self).__name__}: {explain(error)}") from None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain JSON values."""
        return pydantic.TypeAdapter(type(self)).dump_python(self, mode="json")
