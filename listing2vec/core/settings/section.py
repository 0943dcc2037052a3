"""Base of every settings section."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Checked once and immutable. Unknown keys fail; the docstring under a field is its help."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )
