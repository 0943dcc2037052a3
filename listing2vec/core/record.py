"""Base of the facts that a manifest keeps."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable, and blind to unknown keys, so that a later release may add some."""

    model_config = ConfigDict(frozen=True, extra="ignore")
