"""Prints settings.md from the settings' definitions: `make docs`."""

from typing import Any, Literal, get_args, get_origin

import tomlkit
from pydantic.fields import FieldInfo

from listing2vec.core.settings import Settings
from listing2vec.core.settings.presets import PRESETS

INTRODUCTION = """\
# Settings

<!-- Written by `make docs` from listing2vec/core/settings. -->

Give settings as a TOML file with `--config FILE`, or one at a time with `--set section.key=value`,
which wins. An unknown key is an error. `listing2vec init` writes a first file, and
`listing2vec.fit` takes the `[train]` keys as keywords.

```sh
listing2vec run demo/events.parquet --listings demo/listings.csv --store small --direct \\
    --set train.dim=32 --set train.epochs=20 --set 'events.null_ids=["guest"]'
```
"""


def literal(value: Any) -> str:
    if value is None:
        return "unset"
    if isinstance(value, dict):
        return "<br>".join(f"`{k} = {tomlkit.item(v).as_string()}`" for k, v in value.items())
    return f"`{tomlkit.item(value).as_string()}`"


def default(section: str, key: str, value: Any) -> str:
    if section == "train" and key in PRESETS["paper"] and PRESETS["paper"][key] != value:
        return f"{literal(value)}; paper {literal(PRESETS['paper'][key])}"
    return literal(value) or "none"


def meaning(field: FieldInfo) -> str:
    text = " ".join(str(field.description).split())
    if get_origin(field.annotation) is Literal:
        text += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}."
    return text.replace("|", "\\|")


def page() -> str:
    lines = [INTRODUCTION]
    for name, section in Settings():
        lines += [f"## `[{name}]`\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in type(section).model_fields.items():
            cells = (f"`{key}`", default(name, key, getattr(section, key)), meaning(field))
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
