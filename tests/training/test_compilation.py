"""Compilers, caches and signals, each in a process of its own."""

import os
import re
import signal
import subprocess
import sys

import pytest
from llvmlite import binding, ir

from listing2vec.training.kernels.simd import Terms, descend
from listing2vec.training.kernels.vector_code import F32, I64, call
from tests.training.backends import HAS_TRITON


def python(code, folder=None, **environment):
    environment = {**os.environ, "TRITON_INTERPRET": "0", **environment}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("triple", "processor", "instruction"),
    [
        ("aarch64-unknown-linux-gnu", "generic", "fmla"),
        ("arm64-apple-darwin", "apple-m1", "fmla"),
        ("x86_64-unknown-linux-gnu", "x86-64", "mulps"),
        ("x86_64-unknown-linux-gnu", "haswell", "vfmadd"),
    ],
)
def test_the_step_lowers_to_vector_instructions(triple, processor, instruction):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(triple).create_target_machine(cpu=processor)
    except RuntimeError:
        pytest.skip(f"this llvmlite was built without {triple}")
    module = ir.Module()
    pair, terms = ir.ArrayType(I64, 2), ir.ArrayType(I64, len(Terms._fields))
    kind = ir.FunctionType(F32, [I64, pair, terms, I64, pair, I64, F32, F32])
    caller = ir.Function(module, kind, "caller")
    builder = ir.IRBuilder(caller.append_basic_block())
    builder.ret(call(builder, descend.write, caller.args, F32))
    assert instruction in machine.emit_assembly(binding.parse_assembly(str(module)))


@pytest.mark.slow
def test_the_kernel_trains_on_a_processor_without_extensions(tmp_path):
    code = """
from listing2vec import fit
from tests.training.planted import cliques, purity
print(purity(fit(cliques(), dim=20, backend="cpu")))"""
    assert python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) == "1.0"


CALLER = """
import helper
from listing2vec.training.jit import compiled

@compiled(helper)
def answer():
    return helper.ANSWER
"""
CALL = "from caller import answer; print(answer(), len(answer.stats.cache_hits))"


@pytest.mark.slow
def test_compiled_code_is_reused_until_a_helper_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "helper.py").write_text("ANSWER = 1")
    assert [python(CALL, tmp_path) for _ in range(2)] == ["1 0", "1 1"]
    (tmp_path / "helper.py").write_text("ANSWER = 22")
    assert python(CALL, tmp_path) == "22 0"


@pytest.mark.slow
def test_the_cache_survives_the_renaming_of_an_argument_type(tmp_path):
    source = """
from typing import NamedTuple
from listing2vec.training.jit import compiled

class Before(NamedTuple):
    value: int

@compiled()
def unpack(boxed):
    return boxed.value

print(unpack(Before(7)))"""
    for name in ("Before", "Afterwards"):
        (tmp_path / "boxes.py").write_text(source.replace("Before", name))
        assert python("import boxes", tmp_path) == "7"


def test_code_compiles_where_no_cache_folder_is_writable(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "helper.py").write_text("ANSWER = 1")
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert python(CALL, tmp_path, **homes) == "1 0"


def test_fit_on_a_cpu_imports_nothing_that_it_does_not_need():
    code = """
import sys, listing2vec
listing2vec.fit([["a", "b"]], device="cpu")
heavy = {"torch", "duckdb", "annoy", "faiss", "prefect", "listing2vec.native"}
print(*heavy & set(sys.modules))"""
    assert python(code) == ""


def test_ctrl_c_stops_an_epoch_that_would_take_many_minutes():
    code = """
import logging, signal, sys, listing2vec
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
logging.basicConfig(stream=sys.stdout)
logging.getLogger("listing2vec.progress").setLevel("DEBUG")
sessions = [range(300)] * 100
heavy = {"booked_oversample": 500, "window": 20, "dim": 2048, "negatives": 50, "epochs": 1}
listing2vec.fit(sessions, [0] * 100, **heavy, backend="cpu")"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", "-c", code], **pipes) as process:
        try:
            assert "Training" in process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]
        finally:
            process.kill()


COMPILE_TRITON = """
import subprocess, tempfile, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.kernels.triton import launch_options, skipgram, tile_sizes
from listing2vec.training.objective import Objective

pointers = ["*fp32"] * 2 + ["*i64"] * 4 + ["*i32"] * 5 + ["*fp32", "*fp64", "*i64"]
scalars = ["i32"] * 3 + ["fp32"] * 4 + ["constexpr"] * 4
signature = dict(zip(skipgram.arg_names, pointers + scalars, strict=True))
aligned = {{(n,): [["tt.divisibility", 16]] for n in range(len(pointers))}}
sizes = tile_sizes(Objective.of(TrainSettings(), 100), {width})
source = ASTSource(skipgram, signature, sizes, aligned)
target = GPUTarget("cuda", {capability}, 32)
kernel = triton.compile(source, target=target, options=launch_options(sizes))
with tempfile.NamedTemporaryFile(buffering=0) as cubin:
    cubin.write(kernel.asm["cubin"])
    subprocess.run([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], check=True)
print(kernel.asm["ptx"])
"""


@HAS_TRITON
@pytest.mark.parametrize(
    ("capability", "width", "atomic"),
    [
        (80, 32, "relaxed.add.f32"),
        (90, 32, "relaxed.add.v4.f32"),
        (90, 64, "relaxed.add.v4.f32"),
        (90, 104, "relaxed.add.v4.f32"),
    ],
)
def test_the_triton_kernel_compiles(tmp_path, capability, width, atomic):
    code = COMPILE_TRITON.format(capability=capability, width=width)
    ptx = python(code, TRITON_CACHE_DIR=str(tmp_path))
    assert f".target sm_{capability}" in ptx
    assert atomic in ptx
    registers = int(re.search(r"REG:(\d+)", ptx)[1])
    if width == 64:
        assert registers <= 128, "or fewer than 16 lanes fit a multiprocessor"


@HAS_TRITON
def test_the_triton_draws_compile(tmp_path):
    code = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from listing2vec.training.kernels.triton_draws import draw_for_centres

types = ["*i64"] * 4 + ["*i32"] * 6 + ["i32", "i64", "i32", "i32"] + ["constexpr"] * 4
signature = dict(zip(draw_for_centres.arg_names, types, strict=True))
sizes = {"NEGATIVES": 5, "MARKET_NEGATIVES": 2, "SLOTS": 8, "CENTRES": 128}
source = ASTSource(draw_for_centres, signature, sizes)
print(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"])"""
    assert ".target sm_90" in python(code, TRITON_CACHE_DIR=str(tmp_path))


@HAS_TRITON
def test_no_more_lanes_are_launched_than_the_registers_hold():
    from listing2vec.training.kernels.triton import resident_lanes

    def on_132_multiprocessors(registers, columns):
        return resident_lanes({"SLOTS": 8, "COLUMNS": columns}, registers, 132)

    assert on_132_multiprocessors(96, columns=32) == 132 * 16
    assert on_132_multiprocessors(168, columns=64) == 132 * 12
    assert on_132_multiprocessors(169, columns=64) == 132 * 8
    assert on_132_multiprocessors(255, columns=512) == 132 * 2


@HAS_TRITON
def test_triton_without_a_gpu_is_refused_by_name():
    code = """
import listing2vec
try:
    listing2vec.fit([["a", "b"]], backend="triton", device="cpu")
except listing2vec.Listing2VecError as error:
    print(error)"""
    assert "needs a CUDA GPU" in python(code)
