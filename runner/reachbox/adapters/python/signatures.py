"""Reads a function's type hints as a tool's arguments."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

import msgspec
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from reachbox.calls.envelope import Code, Fault
from reachbox.calls.schemas import Schema
from reachbox.config.yaml import first_problem

SUPPLIED = frozenset({"state", "call"})  # parameters that Reachbox fills in


@dataclass(frozen=True)
class Signature:
    function: Callable[..., Any]
    supplied: frozenset[str]
    model: type[BaseModel]
    schema: Schema

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Signature":
        try:
            parameters = inspect.signature(function, eval_str=True).parameters
            # Numbered, with the name as an alias: a model reserves names such as `json` and `copy`.
            fields: dict[str, Any] = {
                f"field_{index}": _field(parameter)
                for index, parameter in enumerate(parameters.values())
                if parameter.name not in SUPPLIED
            }
            model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            schema = model.model_json_schema()
        except (NameError, PydanticUserError) as error:
            raise ValueError(f"its type hints cannot be read as JSON: {str(error).partition('. ')[0]}") from None
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        return cls(function, SUPPLIED.intersection(parameters), model, schema)

    def typed(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the hints declare them, such as a date or a Decimal for a string."""
        try:
            values = self.model.model_validate_json(msgspec.json.encode(args))
        except ValidationError as error:
            location, message = first_problem(error)
            raise Fault(Code.INVALID_ARGS, f"{'.'.join(map(str, location))[:100]}: {message}") from None
        return {str(field.alias): getattr(values, name) for name, field in self.model.model_fields.items()}


def _field(parameter: inspect.Parameter) -> tuple[Any, Any]:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise ValueError(f"the parameter {parameter} must be one that can be passed by its name")
    if parameter.annotation is parameter.empty:
        raise ValueError(f"the parameter {parameter.name} needs a type hint")
    hint = parameter.annotation
    notes = [note for note in get_args(hint) if isinstance(note, str)] if get_origin(hint) is Annotated else []
    field = Field(alias=parameter.name, description=notes[0]) if notes else Field(alias=parameter.name)
    return Annotated[hint, field], ... if parameter.default is parameter.empty else parameter.default
