"""Each kernel against the reference, and the reference against autograd."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import logsigmoid

from listing2vec import fit
from listing2vec.core.arrays import Ragged
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.draws import BLOCK, KEEP, RADIUS, below, happens, random_bits
from listing2vec.training.kernels import open_kernel
from listing2vec.training.kernels.base import KernelJob, Sweep
from listing2vec.training.kernels.cpu_copies import NodeCopies
from listing2vec.training.kernels.reference import ReferenceKernel
from listing2vec.training.objective import Objective, initial_weights
from listing2vec.training.samplers import Samplers
from listing2vec.training.shards import Shard, Shards
from listing2vec.training.vocabulary import Vocabulary
from tests.stores import sessions_of
from tests.training.backends import TRITON, WHOLE_FAMILY
from tests.training.planted import cliques, purity

KEY = 0x5DEECE66D1234567
SKIPGRAM = {
    "paper": {"preset": "paper", "subsample": 0},
    "tuned": {},
    "subsampled": {"preset": "paper", "subsample": 0.02, "dim": 1},
    "odd-sizes": {"dim": 21, "negatives": 14, "market_negatives": 3, "window": 2},
    "market-only": {"dim": 130, "negatives": 0, "market_negatives": 1, "window": 1},
    "two-decaying-tables": {"shared_table": False, "market_negatives": 0, "booked_context": False},
}
FAMILY = {
    "cbow": {"architecture": "cbow", "subsample": 0.03, "dim": 9},
    "tuned-cbow": {"architecture": "cbow", "preset": "tuned"},
    "hierarchical": {"loss": "hierarchical", "subsample": 0, "dim": 7},
    "wide-cbow": {"architecture": "cbow", "subsample": 0, "dim": 72},
    "hierarchical-cbow": {"architecture": "cbow", "loss": "hierarchical", "subsample": 0},
}


def awkward_case(**given):
    """Repeats, lone and empty sessions, several bookings, small markets, and a deep tree."""
    settings = TrainSettings(**{"booked_oversample": 1, **given})
    lines = ["abcdefghijkl", "aaba", "m", "", "nc", "bdfa", "", "opqrs"]
    booked = ["", "b", "", "ts", "uab", "", "", ""]
    sessions = sessions_of(list(map(list, lines)), list(map(list, booked)))
    listings = len(sessions.listing_ids)
    markets = np.array([0, 0, 1, -1, -1, *[2, 3] * 8])
    vocabulary = Vocabulary.of(sessions, markets, 1)
    rejections = Ragged.of(np.array([0, 5, 2, 9, 3, 3]), np.array([4, 0, 0, 0, 2, 0, 0, 0]))
    if settings.loss == "hierarchical":
        vocabulary, rejections = replace(vocabulary, counts=2 ** np.arange(listings)), None

    weights = initial_weights(settings, listings)
    shape = len(weights), settings.dim
    weights[:, : settings.dim] = np.random.default_rng(1).normal(0, settings.dim**-0.25, shape)
    samplers = Samplers.of(vocabulary, settings)
    job = KernelJob(weights, Objective.of(settings, listings), samplers, "cpu", threads=1)
    return job, Shards(sessions, rejections, vocabulary, settings)[0]


def change_and_loss(backend, job, shard, sweep):
    kernel = open_kernel(backend, replace(job, weights=job.weights.copy()))
    loaded, sessions = kernel.load(shard), len(shard.offsets) - 1
    loss = kernel.train(loaded, range(sessions // 2), sweep)
    loss += kernel.train(loaded, range(sessions // 2, sessions), sweep)
    return kernel.weights() - job.weights, loss


def assert_matches_reference(on, given):
    # Kernels order their updates differently, which matters only to second order in the rate.
    job, shard = awkward_case(**given)
    sweep = Sweep(KEY, rate=1e-4, slope=-1e-6)
    expected, expected_loss = change_and_loss("reference", job, shard, sweep)
    job = replace(job, device=on["device"], threads=on["threads"])
    change, loss = change_and_loss(on["backend"], job, shard, sweep)
    assert np.abs(expected).max() > 1e-4
    np.testing.assert_allclose(change, expected, atol=0.01 * np.abs(expected).max())
    assert loss.pairs == expected_loss.pairs
    assert loss.total == pytest.approx(expected_loss.total, rel=0.005)
    assert not change[:, TrainSettings(**given).dim :].any()


@pytest.mark.parametrize("on", WHOLE_FAMILY + TRITON)
@pytest.mark.parametrize("case", SKIPGRAM)
def test_skipgram_steps_match_the_reference(on, case):
    assert_matches_reference(on, SKIPGRAM[case])


@pytest.mark.parametrize("on", WHOLE_FAMILY)
@pytest.mark.parametrize("case", FAMILY)
def test_the_family_steps_match_the_reference(on, case):
    assert_matches_reference(on, FAMILY[case])


@pytest.mark.parametrize("on", WHOLE_FAMILY[:1])
@pytest.mark.parametrize("preset", ["paper", "tuned"])
def test_the_cpu_kernel_follows_the_reference_step_by_step_at_a_real_rate(on, preset):
    job, shard = awkward_case(preset=preset, subsample=0, window=12)
    sweep = Sweep(KEY, rate=0.1, slope=-0.001)
    expected, _ = change_and_loss("reference", job, shard, sweep)
    change, _ = change_and_loss(on["backend"], job, shard, sweep)
    np.testing.assert_allclose(change, expected, atol=1e-3)


@pytest.mark.parametrize("case", ["hierarchical", "hierarchical-cbow"])
@pytest.mark.parametrize("copied_bytes", [300, 1 << 16])
def test_threads_with_their_own_upper_nodes_match_the_reference(case, copied_bytes, monkeypatch):
    monkeypatch.setattr("listing2vec.training.kernels.cpu._PRODUCTS_PER_RUN", 1)
    monkeypatch.setattr("listing2vec.training.kernels.cpu_copies._COPIED_BYTES", copied_bytes)
    assert_matches_reference({"backend": "cpu", "device": "cpu", "threads": 3}, FAMILY[case])


def test_threads_that_each_take_a_node_to_its_optimum_do_not_overshoot_it():
    copies = NodeCopies(np.zeros((8, 8), np.float32), threads=2)
    root = 6
    with copies.lent(1000.0, 2) as one, copies.lent(1000.0, 2) as other:
        copies.weights[[root + one.shift, root + other.shift]] = 1
    assert (copies.weights[root] == 1).all()
    assert not copies.weights[:root].any()


def test_reused_negatives_repeat_every_block_and_the_cpu_kernel_follows_the_reference():
    job, shard = awkward_case(booked_oversample=9)
    job = replace(job, objective=job.objective._replace(draw_reuse=4))
    drawn = ReferenceKernel(job).negatives(np.zeros(128, int), np.arange(128), KEY)
    blocks = drawn[:, : job.objective.negatives].reshape(2, 4, BLOCK, -1)
    assert (blocks == blocks[:, :1]).all()
    assert (blocks[0] != blocks[1]).any()

    assert len(shard.tokens) > 4 * BLOCK
    sweep = Sweep(KEY, rate=0.1, slope=-0.0001)
    expected, _ = change_and_loss("reference", job, shard, sweep)
    np.testing.assert_allclose(change_and_loss("cpu", job, shard, sweep)[0], expected, atol=1e-3)


def test_weights_beyond_the_cache_reuse_negatives_and_still_learn(monkeypatch):
    def trained():
        return fit(cliques(), dim=20, backend="cpu", threads=1)

    usual = trained()
    monkeypatch.setattr("listing2vec.training.kernels._CACHE_BYTES", 0)
    reusing = trained()
    assert not np.array_equal(reusing.vectors, usual.vectors)
    assert purity(reusing) == 1


@pytest.mark.parametrize("case", ["tuned", "cbow", "hierarchical"])
def test_a_torch_batch_never_waits_for_the_device(case, monkeypatch):
    # A tensor on the device "meta" has a shape and no values, so any wait for one is an error.
    job, shard = awkward_case(**(SKIPGRAM | FAMILY)[case])
    kernel, sweep, batches = open_kernel("torch", job), Sweep(KEY, 0.1, 0.0), []
    step = kernel.step
    monkeypatch.setattr(kernel, "step", lambda b, sweep: batches.append(b) or step(b, sweep))
    kernel.train(kernel.load(shard), range(len(shard.offsets) - 1), sweep)

    kernel._weights, kernel._demand = kernel._weights.to("meta"), kernel._demand.to("meta")
    batch = batches[0]._make(tensor.to("meta") for tensor in batches[0])
    assert step(batch, sweep).shape == batch.rows.shape


def written_objective(weights, job, shard):
    """The sum in docs/method.md, for the draws of `KEY`."""
    goal, total = job.objective, 0
    contexts = weights[goal.context_start :]

    def pair_term(v, centre, positive, negatives):
        if goal.hierarchical:
            term, node = 0, positive
            while job.samplers.tree[node] >= 0:
                node, side = divmod(job.samplers.tree[node], 2)
                term += logsigmoid((1 if side else -1) * weights[node] @ v)
            return term
        rows = [positive, *(n for n in negatives if n not in (centre, positive))]
        nearby = job.samplers.market_span[rows, 0] == job.samplers.market_span[centre, 0]
        correction = torch.tensor(nearby * job.samplers.market_correction[centre])
        u, logits = contexts[positive], contexts[rows] @ v + goal.logit_offset - correction
        decay = goal.weight_decay / 2 * (u @ u + v @ v)
        return logsigmoid(logits[0]) + logsigmoid(-logits[1:]).sum() - decay

    for session in range(len(shard.offsets) - 1):
        places = np.arange(shard.offsets[session], shard.offsets[session + 1])
        kept = happens(random_bits(KEY, places, KEEP), job.samplers.keep[shard.tokens[places]])
        places, rows = places[kept], shard.tokens[places[kept]]
        radii = 1 + below(random_bits(KEY, places, RADIUS), goal.window)
        negatives = ReferenceKernel(job).negatives(rows, places, KEY)
        for i, centre in enumerate(rows):
            window = [row for j, row in enumerate(rows) if 0 < abs(i - j) <= radii[i]]
            if not goal.context_start:
                window = [row for row in window if row != centre]
            booked = [
                b for b in Ragged(shard.bookings, shard.booking_offsets)[session] if b != centre
            ]
            if not goal.cbow:
                v, positives = weights[centre], window + booked
            elif window:
                # As in word2vec, each member takes the mean's whole gradient and not a share.
                members = weights[window].sum(0)
                v = members - members.detach() * (1 - 1 / len(window))
                positives = [centre, *booked]
            else:
                continue
            total += sum(pair_term(v, centre, positive, negatives[i]) for positive in positives)
    for a, b in shard.rejections.reshape(-1, 2):
        total += logsigmoid(-(contexts[b] @ weights[a] + goal.logit_offset))
        total += logsigmoid(-(contexts[a] @ weights[b] + goal.logit_offset))
    return total


@pytest.mark.parametrize("case", SKIPGRAM | FAMILY)
def test_the_reference_follows_the_gradient_of_the_written_objective(case):
    job, shard = awkward_case(**(SKIPGRAM | FAMILY)[case])
    job = replace(job, weights=job.weights.astype(np.float64))
    weights = torch.tensor(job.weights, requires_grad=True)
    objective = written_objective(weights, job, shard)
    objective.backward()
    change, loss = change_and_loss("reference", job, shard, Sweep(KEY, rate=1e-8, slope=0.0))
    np.testing.assert_allclose(change / 1e-8, weights.grad, atol=1e-3)
    if not job.objective.weight_decay:
        assert loss.total == pytest.approx(-objective.item(), rel=1e-5)


@pytest.mark.parametrize("on", WHOLE_FAMILY + TRITON)
def test_a_row_offset_past_two_to_the_31(on, tmp_path):
    job, shard = awkward_case(preset="paper", subsample=0, dim=128)
    sweep, listings, far = Sweep(KEY, 1e-4, 0.0), job.objective.context_start, 2**31 // 128
    expected, _ = change_and_loss("reference", job, shard, sweep)

    # A sparse file, of which only the first and last rows are ever touched.
    huge = np.asarray(np.memmap(tmp_path / "huge", np.float32, "w+", shape=(far + listings, 128)))
    huge[:listings], huge[far:] = np.split(job.weights, 2)
    goal = job.objective._replace(context_start=far)
    kernel = open_kernel(
        on["backend"], KernelJob(huge, goal, job.samplers, on["device"], threads=1)
    )
    kernel.train(kernel.load(shard), range(len(shard.offsets) - 1), sweep)
    change = kernel.weights()[far:] - job.weights[listings:]
    np.testing.assert_allclose(change, expected[listings:], atol=0.01 * np.abs(expected).max())


def test_a_loss_total_past_two_to_the_27_keeps_its_precision():
    settings = TrainSettings(
        preset="paper", dim=8, window=1, negatives=400, market_negatives=0, subsample=0
    )
    listings, tokens = 1000, 300_000
    sessions = sessions_of([[str(n) for n in range(listings)]])
    samplers = Samplers.of(Vocabulary.of(sessions, None, 1), settings)
    job = KernelJob(
        initial_weights(settings, listings), Objective.of(settings, listings), samplers, "cpu", 1
    )
    empty = np.empty(0, np.int32), np.zeros(2, np.int64)
    shard = Shard(
        np.arange(tokens, dtype=np.int32) % listings, np.array([0, tokens]), *empty, *empty
    )
    # Contexts are zero and stay so, which makes every term log 2. One draw in 500 is skipped.
    loss = open_kernel("cpu", job).train(shard, range(1), Sweep(KEY, 0.0, 0.0))
    assert loss.total > 2**27
    assert loss.mean == pytest.approx((1 + 400 * 0.998) * np.log(2), rel=2e-4)
