"""Settings for the trainer."""

from typing import Any, Literal

from pydantic import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from listing2vec.core.settings.presets import PRESETS
from listing2vec.core.settings.section import Section


class TrainSettings(Section):
    preset: Literal["tuned", "paper"]
    """Starting values for the keys below: `tuned`, or `paper` for CBOW and hierarchical softmax."""
    dim: PositiveInt
    """Length of a vector."""
    window: PositiveInt
    """Largest distance between a centre and its context."""
    epochs: PositiveInt
    """Passes over the sessions."""
    negatives: NonNegativeInt
    """Negatives from the whole catalogue, per positive pair."""
    market_negatives: NonNegativeInt
    """Negatives from the centre's own market, per positive pair."""
    booked_context: bool = True
    """Pair every click with its session's bookings, however far away."""
    booked_oversample: PositiveInt
    """Times that a booked session is seen in each epoch."""
    min_count: PositiveInt = 1
    """Listings seen less often are not trained."""
    subsample: NonNegativeFloat
    """Frequency above which a listing's clicks are thinned; 0 keeps them all."""
    learning_rate: PositiveFloat
    """First step size. It decays linearly."""
    negative_exponent: NonNegativeFloat
    """Negatives are drawn by count to this power."""
    shared_table: bool
    """Use one table for centres and contexts."""
    weight_decay: NonNegativeFloat
    """Shrinks both rows of each positive pair."""
    logit_offset: float
    """Constant added to every dot product."""
    architecture: Literal["skipgram", "cbow"] = "skipgram"
    """Predict the window from the centre, or the centre from the window's mean."""
    loss: Literal["negative", "hierarchical"] = "negative"
    """Negative sampling, or hierarchical softmax."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Only `auto` may fall back to the CPU."""
    backend: Literal["auto", "reference", "cpu", "torch", "triton"] = "auto"
    """The kernel. `auto` is `cpu` on a CPU and `torch` on a GPU."""
    threads: PositiveInt | None = None
    """CPU threads; by default, all that the process may use. One gives repeatable vectors."""
    seed: NonNegativeInt = 0
    """Seed of every random draw."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        classic = given.get("architecture") == "cbow" or given.get("loss") == "hierarchical"
        preset = given.get("preset", "paper" if classic else "tuned")
        return {**PRESETS.get(str(preset), PRESETS["tuned"]), "preset": preset, **given}
