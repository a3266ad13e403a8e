"""Reads a configuration, and explains what is wrong with one."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gateway.config.host import Host
from gateway.config.locations import read_gateways_toml
from gateway.config.schema import ClassConfig, Config
from gateway.errors import ConfigError

_ADVICE = {
    "when_full": 'choose "drop_newest", "drop_oldest" or "block"',
    "budget": "it is a fraction: 0.01 is 1%",
    "max_missed": "it is a fraction: 0.01 is 1%",
    "min_share": "it is a fraction: 0.1 is 10%",
    "buffer_packets": "say how many packets may wait, such as 1000",
    "ipc_mode": "write it in octal, as in 0o660",
    "traffic": 'write, say, traffic = { model = "poisson", rate_pps = 100 }',
    "link": 'write a [link] table, such as source = "fixed" and rate_mbps = 10',
    "dscp": "write a list of numbers, such as [46]",
    "ports": "write a list of numbers, such as [502]",
    "uplink": 'write an [uplink] table, such as listen = "quic://*:5590"',
    "topics": 'write a list of filters, such as ["alarms/#"]',
    "classes": "write a [[classes]] table for each of 1 to 16 classes",
}


def load_config(file: str | os.PathLike[str]) -> Config:
    """Read and validate a site's TOML file. Raises `ConfigError`."""
    return validate(Config, read_gateways_toml(Path(file)), Path(file))


def validate[Model: BaseModel](
    model: type[Model], table: dict[str, Any], file: Path, within: str = ""
) -> Model:
    """Build `model` from a table of `file`, or name each key at fault and its likely fix."""
    file = file.absolute()
    try:
        return model.model_validate(table, context={"file": file, "folder": file.parent})
    except ValidationError as error:
        problems = [_explain(model, table, detail, within) for detail in error.errors()]
        raise ConfigError("\n".join(f"{file}: {problem}" for problem in problems)) from None


def _explain(model: type[BaseModel], table: Any, detail: ErrorDetails, within: str) -> str:
    """Follow an error's location through the file and the schema, to name it as the user would."""
    keys = [within] if within else []
    owner, candidates = model, [model]
    for step in detail["loc"]:
        if isinstance(step, int):
            table = table[step] if isinstance(table, list) else table
            name = table.get("name") if isinstance(table, dict) else None
            keys[-1] += f"[{name!r}]" if name and isinstance(name, str) else f"[{step + 1}]"
        elif len(candidates) > 1:  # pydantic names the `source` or `model` that it chose
            candidates = [each for each in candidates if step in _tags(each)]
        else:
            keys.append(step if step.isidentifier() else repr(step))
            owner, table = candidates[0], table.get(step)
            field = owner.model_fields.get(step)
            candidates = list(_models(field.annotation)) if field else []
    problem = _problem(detail, owner)
    explains_itself = detail["type"].startswith(("value", "extra", "literal", "union_tag_invalid"))
    if keys and keys[-1] in _ADVICE and not explains_itself:
        problem += f"; {_ADVICE[keys[-1]]}"
    return f"{'.'.join(keys)}: {problem}" if keys else problem


def _problem(detail: ErrorDetails, owner: type[BaseModel]) -> str:
    context, given = detail.get("ctx", {}), detail["input"]
    match detail["type"]:
        case "extra_forbidden":
            return f"unknown key; {_instead_of(str(detail['loc'][-1]), owner)}"
        case "missing":
            return "required, but missing"
        case "union_tag_not_found":
            return f"{context['discriminator']} is required, but missing"
        case "union_tag_invalid":
            key, choices = context["discriminator"], context["expected_tags"]
            return f"{key} should be one of {choices}, not {context['tag']!r}"
        case "dict_type" | "model_type" | "model_attributes_type":
            return "should be one table"
    message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if isinstance(given, dict | list):
        return message
    if isinstance(given, str) and detail["type"] in ("int_type", "float_type", "bool_type"):
        message += ", with no quotes or unit"
    if isinstance(given, str):
        given = re.sub("://.*@", "://...@", given, flags=re.DOTALL)  # a login in a URL
    return f"{message} (found {given!r:.80})"


def _instead_of(key: str, owner: type[BaseModel]) -> str:
    if not issubclass(owner, Host) and key in Config.model_fields:
        return "it belongs at the top of the file, above the first [table]"
    if issubclass(owner, Host) and key in ClassConfig.model_fields:
        return "it belongs in a [[classes]] table"
    if close := difflib.get_close_matches(key.lower(), owner.model_fields, n=1):
        return f"did you mean {close[0]}?"
    return f"the keys here are {', '.join(owner.model_fields)}"


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    """The models that a field's type mentions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def _tags(model: type[BaseModel]) -> tuple[str, ...]:
    """The values of `source` or `model` that select this kind of table."""
    field = model.model_fields.get("source") or model.model_fields["model"]
    return get_args(field.annotation)
