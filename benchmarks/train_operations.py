"""Operations and waits for the device in a batch of the torch back end. Needs no GPU."""

import argparse
from collections import Counter
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.checks import planted_problem
from listing2vec.training.kernels.base import Sweep, session_runs
from listing2vec.training.kernels.torch import TorchKernel

_SIZED_BY_THE_DATA = ("nonzero", "repeat_interleave", "bincount", "masked_select", "unique")
_READ_BY_THE_HOST = ("item", "tolist", "__float__", "__int__", "__bool__", "__index__", "cpu")


class Operations(TorchDispatchMode):
    """Counts what reaches the device's dispatcher, views included."""

    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._counts["operations"] += 1
        self._counts["waits"] += function.overloadpacket.__name__ in _SIZED_BY_THE_DATA
        return function(*args, **kwargs or {})


class Reads(TorchFunctionMode):
    """Counts values that the host asks for, which on a CPU need not reach the dispatcher."""

    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self._counts = counts

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._counts["waits"] += function.__name__ in _READ_BY_THE_HOST
        return function(*args, **kwargs or {})


class CountedKernel(TorchKernel):
    counts: Counter[str]
    in_steps: Counter[str]

    def step(self, *given: Any) -> torch.Tensor:
        before = self.counts.copy()
        logits = super().step(*given)
        self.in_steps += self.counts - before + Counter(batches=1)
        return logits


def print_row(preset: str, listings: int) -> None:
    settings = TrainSettings.model_validate({"preset": preset})
    job, shard, _ = planted_problem(settings, listings // 8, sessions=200_000)
    kernel = CountedKernel(job)
    kernel.counts, kernel.in_steps = Counter(), Counter()
    loaded = kernel.load(shard._replace(rejections=shard.rejections[:0]))
    run = session_runs(shard.offsets, range(len(shard.offsets) - 1), kernel.stride)[0]
    with Reads(kernel.counts), Operations(kernel.counts):
        kernel.train(loaded, run, Sweep(key=1 << 62, rate=settings.learning_rate, slope=0.0))
    batches = kernel.in_steps["batches"]
    cells = [
        f"{counts[kind] / batches:.1f}"
        for kind in ("operations", "waits")
        for counts in (kernel.in_steps, kernel.counts)
    ]
    print(f"| {preset} | {listings:,} | {batches} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listings", type=int, nargs="+", default=[2000, 200_000])
    args = parser.parse_args()
    print(
        "| Preset | Listings | Batches a stride | Operations in a batch | With its share of the "
        "stride's | Waits in a batch | With its share |\n|---|---|---|---|---|---|---|"
    )
    for preset in ("tuned", "paper"):
        for listings in args.listings:
            print_row(preset, listings)


if __name__ == "__main__":
    main()
