"""What all groups of settings have in common."""

from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return [value] if isinstance(value, str | int) else value


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_yes_or_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed here")
    return value


Part = TypeVar("Part", bound="Group")
Names = Annotated[list[str], BeforeValidator(_as_list)]
ANY_CASE = BeforeValidator(_lower_case)
Count = Annotated[int, BeforeValidator(_not_yes_or_no)]
Number = Annotated[float, BeforeValidator(_not_yes_or_no)]


class Group(BaseModel):
    """A block of config.yaml. The docstring under a key is its entry in the schema and the manual."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if given is None:  # a heading whose keys are all commented out
            return {}
        if isinstance(given, dict) and (unknown := [str(key) for key in given if key not in cls.model_fields]):
            raise ValueError(" ".join(cls._suggest(key) for key in unknown))
        return given

    def only(self, part: type[Part]) -> Part:
        """The keys of one of this group's base classes, without the others."""
        return part(**{key: getattr(self, key) for key in part.model_fields})

    @classmethod
    def _suggest(cls, key: str) -> str:
        for heading, field in cls.model_fields.items():
            if key in getattr(field.annotation, "model_fields", ()):
                return f"Unknown key '{key}'. It belongs under '{heading}:'; indent it there."
        if nearest := get_close_matches(key.lower(), cls.model_fields, n=1):
            return f"Unknown key '{key}'. Did you mean '{nearest[0]}'?"
        return f"Unknown key '{key}'. The keys here are {', '.join(cls.model_fields)}."
