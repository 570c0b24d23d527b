"""Writes reference.md from the commands' help and the configuration's models: python docs/make_reference.py

A key's description is the docstring under its field. tests/test_docs.py fails while the page is stale.
"""

import ast
import inspect
import json
import textwrap
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

from fusewatch.app.cli.commands import app
from fusewatch.db.document.metrics import COSTS
from fusewatch.runner.config.schema import Config

PAGE = Path(__file__).with_name("reference.md")
# An option that so many commands take alike is described once.
SHARED_BY = 3
OPENING = """\
# Reference

To look up a flag, read on, or ask the command, as in `fusewatch run --help`. `fusewatch --version` prints the
release. `python docs/make_reference.py` writes this page from the code.
"""
KEYS_OPENING = """\
## Keys of `fusewatch.toml`

Each key is followed by its type and its default. A model's own key wins over a flag, a flag over a file
given as `--zoo`, and that over `fusewatch.toml`. Keys of the whole file come before the first table.
"""
TYPE_WORDS = {"string": "text", "boolean": "switch", "array": "list", "object": "table"}


def commands(command=None, path=()):
    """Maps the words of each command, such as ("zoo", "list"), to the command."""
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        return {path: command}
    return {k: v for name, each in command.commands.items() for k, v in commands(each, (*path, name)).items()}


def is_option(param):
    return param.param_type_name == "option"


def placeholder(param):
    annotation = param.type_descriptor.validation_annotation
    literals = [each for each in (annotation, *get_args(annotation)) if get_origin(each) is Literal]
    if literals:
        return "|".join(get_args(literals[0]))
    return "" if is_option(param) and param.is_flag else param.metavar or param.name.upper()


def describe_param(param):
    flags = "/".join([*param.opts, *param.secondary_opts]) if is_option(param) else ""
    name = f"{flags} {placeholder(param)}".strip()
    default = param.show_default if isinstance(param.show_default, str) else param.default
    defaults = [f"`${param.envvar}`"] if param.envvar else []
    if default is not None and default is not False:
        defaults.append(str(default))
    sentences = [param.help, defaults and f"Default: {', else '.join(defaults)}."]
    if param.required and is_option(param):
        sentences.append("Required.")
    return f"- `{name}`: {' '.join(filter(None, sentences))}".removesuffix(": ")


def command_sections():
    described = {path: [(p, describe_param(p)) for p in each.params] for path, each in commands().items()}
    uses = Counter(line for params in described.values() for _, line in params)
    shared = [line for line, count in uses.items() if count >= SHARED_BY]
    shared_params = {line: p for params in described.values() for p, line in params if line in shared}
    flags = [f"`{p.opts[-1]}`" for p in shared_params.values() if is_option(p)]
    yield "## Shared options\n\n" + "\n".join(shared)
    yield "## Commands"
    for path, command in commands().items():
        params = described[path]
        usage = " ".join([*path, *(placeholder(p) for p, _ in params if not is_option(p))])
        text = " ".join(command.help.split())
        taken = [f"`{p.opts[-1]}`" for p, line in params if is_option(p) and line in shared]
        lacking = [flag for flag in flags if flag not in taken]
        if len(lacking) < len(taken):
            text += f" Takes all shared options but {', '.join(lacking)}."
        elif taken:
            text += f" Takes {', '.join(taken)}."
        own = "\n".join(line for p, line in params if is_option(p) and line not in shared)
        yield f"### `{usage}`\n\n{text}\n\n{own}".strip()


def tables(model=Config, path=""):
    """Yields the heading and the model of each table that the file can hold."""
    yield path, model
    for name, field in model.model_fields.items():
        origin = get_origin(field.annotation)
        for inner in (field.annotation, *get_args(field.annotation)):
            if get_origin(inner) is None and isinstance(inner, type) and issubclass(inner, BaseModel):
                dotted = ".".join(filter(None, [path.strip("[]"), name]))
                yield from tables(
                    inner, {list: "[[{}]]", dict: "[{}.NAME]"}.get(origin, "[{}]").format(dotted)
                )


def docstrings(model):
    """Reads them from the source, since pydantic would do so again at the start of every command."""
    found = {}
    for cls in reversed(model.__mro__):
        # A class that `create_model` made has no source, and no docstrings.
        if issubclass(cls, BaseModel) and cls is not BaseModel and not cls.__name__.startswith("_"):
            body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body
            for field, after in pairwise(body):
                match field, after:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(
                        value=ast.Constant(value=str(text))
                    ):
                        found[name] = " ".join(text.split())
    return found


def type_words(schema):
    if "anyOf" in schema:
        return [word for each in schema["anyOf"] for word in type_words(each)]
    if "enum" in schema or "const" in schema:
        return [f"`{'|'.join(schema.get('enum') or [schema['const']])}`"]
    kind = schema.get("type", "object")
    return [] if kind == "null" else [TYPE_WORDS.get(kind, kind)]


def describe_key(name, field, schema, description):
    facts = [" or ".join(dict.fromkeys(type_words(schema)))]
    if field.is_required():
        facts.append("required")
    elif isinstance(field.default, bool | int | float | str | list) and field.default != []:
        facts.append(f"`{json.dumps(field.default)}`")
    return f"- `{name}` ({'; '.join(facts)}): {description}"


def key_sections():
    yield KEYS_OPENING.strip()
    thresholds = {f"{metric.name}_threshold": metric.threshold_pct for metric in COSTS}
    headings = defaultdict(list)
    for heading, model in tables():
        headings[model].append(f"`{heading}`")
    for model, titles in headings.items():
        texts, schemas = docstrings(model), model.model_json_schema()["properties"]
        fields = {name: field for name, field in model.model_fields.items() if name not in thresholds}
        if missing := [name for name in fields if name not in texts]:
            raise LookupError(f"{model.__name__} needs a docstring under each of these fields: {missing}")
        names = sorted(fields, key=lambda name: not fields[name].is_required())
        lines = [describe_key(name, fields[name], schemas[name], texts[name]) for name in names]
        if model is Config:
            keys = ", ".join(f"`{name}` (`{default:g}`)" for name, default in thresholds.items())
            lines.append(f"- {keys}: The threshold of each other [metric](method.md#metrics), in percent.")
        yield ("" if model is Config else f"### {', '.join(titles)}\n\n") + "\n".join(lines)


def render():
    return "\n\n".join([OPENING.strip(), *command_sections(), *key_sections()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
