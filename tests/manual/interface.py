"""Lists the interface of the installed listing2vec: `python tests/manual/interface.py`.

Run with a release, its output is the record that later code is held to.
"""

import inspect
import json
from collections.abc import Callable
from tempfile import TemporaryDirectory

from pydantic import BaseModel
from typer.main import get_command

import listing2vec
from listing2vec.cli.app import app
from listing2vec.core.settings import Settings
from listing2vec.serving.app import create_app


def arguments(function: Callable) -> list[str]:
    """Names in order, with `=` after an optional one and `*` before a keyword-only one."""
    names = []
    for p in inspect.signature(function).parameters.values():
        star = {p.KEYWORD_ONLY: "*", p.VAR_POSITIONAL: "...", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        names.append(f"{star}{p.name}{'' if p.default is p.empty else '='}")
    return names


def exported() -> dict[str, list[str] | None]:
    """Each name and each public member of a class, with its arguments if it is a function."""
    found = {}
    for name in listing2vec.__all__:
        value = getattr(listing2vec, name)
        members = inspect.getmembers(value) if inspect.isclass(value) else []
        for path, one in [(name, value), *((f"{name}.{n}", m) for n, m in members if n[0] != "_")]:
            found[path] = (
                arguments(one) if inspect.isfunction(one) or inspect.ismethod(one) else None
            )
    return found


def commands(command=None, path="listing2vec") -> dict[str, list[str]]:
    """Each command's flags, and `ARGUMENT` for each positional one. `!` marks a required one."""
    command = command or get_command(app)
    words = [
        (flag if flag.startswith("-") else "ARGUMENT") + "!" * parameter.required
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
    ]
    found = {path: words}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{path} {name}")
    return found


def settings(section: BaseModel | None = None, path="") -> dict[str, object]:
    """Each setting with its default."""
    section, found = section or Settings(), {}
    for name, default in section.model_dump(mode="json").items():
        inner = getattr(section, name)
        is_section = isinstance(inner, BaseModel)
        found |= settings(inner, f"{path}{name}.") if is_section else {path + name: default}
    return found


def routes(schema: dict) -> dict[str, list[str]]:
    """Each documented route's parameters and the fields of its body, from an OpenAPI schema."""
    found = {}
    for path, methods in schema["paths"].items():
        for method, route in methods.items():
            names = [parameter["name"] for parameter in route.get("parameters", [])]
            for content in route.get("requestBody", {}).get("content", {}).values():
                body = content["schema"]
                body = schema["components"]["schemas"].get(
                    body.get("$ref", "").split("/")[-1], body
                )
                names += body.get("properties", {})
            found[f"{method.upper()} {path}"] = names
    return found


def interface() -> dict[str, dict]:
    with TemporaryDirectory() as store:
        schema = create_app(store).openapi()
    return {
        "python": exported(),
        "commands": commands(),
        "settings": settings(),
        "routes": routes(schema),
    }


if __name__ == "__main__":
    parts = (
        f" {json.dumps(part)}: {{\n"
        + ",\n".join(
            f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items()
        )
        + "\n }"
        for part, entries in interface().items()
    )
    print("{\n" + ",\n".join(parts) + "\n}")
