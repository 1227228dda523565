"""What is particular to the cpu backend: its threads, and other instruction sets."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding, ir

import crosskern as ck
from bench import networks
from crosskern.ir.dtypes import INT8, INT32
from crosskern_cpu import jit, steps, threads
from crosskern_cpu.access import Pointer, Strip
from crosskern_cpu.code import Code
from crosskern_cpu.machine import Host, describe
from crosskern_cpu.planning import CALLS_BEFORE_SPECIALIZING
from tests import variants
from tests.arrays import assert_close, values


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    subprocess.run(
        command, check=True, timeout=300, cwd=Path(__file__).parents[2], env=os.environ | environment
    )


@pytest.mark.exhaustive
def test_the_number_of_threads_changes_no_bit():
    network, feeds = networks.squeezenet(), networks.image_feeds(2)
    one, five = (ck.load(network, backend="cpu", threads=count).run(feeds)["logits"] for count in (1, 5))
    np.testing.assert_array_equal(one, five)


def test_a_new_length_compiles_no_kernel():
    model = ck.load(networks.seeded_minilm(), backend="cpu")
    model.run(networks.token_feeds(1, 16))
    compiled = jit.compiled_count()
    for batch, length in (1, 1), (3, 7), (2, 130):
        model.run(networks.token_feeds(batch, length))
    assert jit.compiled_count() == compiled


# The plainest instruction set of this architecture, and on x86 the commonest.
TARGETS = [("generic", "")] + [("haswell", "+avx2,+fma,+f16c")] * (platform.machine() in ("x86_64", "AMD64"))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "features"), TARGETS)
def test_the_kernels_are_right_on_other_instruction_sets(name, features):
    cases = "cpu-tuned and (float16 or conv or softmax or pool) or test_cpu_layers and bytes"
    files = "tests/backends/test_cases.py", "tests/backends/test_cpu_layers.py"
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", cases
    python(*arguments, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)


def test_long_sums_lose_nothing():
    ones = np.ones(2**24 + 2**22, "float32")  # past where adding 1 to a float32 does nothing
    assert ck.ops.matmul(ones, ones, backend="cpu") == ones.size
    assert ck.ops.average_pool(ones[None, None], kernel_shape=ones.size, backend="cpu") == 1


@pytest.mark.parametrize("size", [(7, 7), (13, 11), (17, 30)])  # both tiles, whole and cut by the edge
def test_winograd_is_used_only_where_math_is_fast(size):
    w, residual = values(32, 16, 3, 3) / 8, values(2, 32, size[0] - 1, size[1] + 1)

    def layer(x):
        return ck.ops.relu(ck.ops.conv(x, w, values(32), pads=(1, 2, 0, 1)) + residual)

    x, backend = values(2, 16, size[0], size[1]), variants.register("cpu-tuned")
    for math in "fast", "strict":
        model = ck.compile(layer, backend=backend, math=math)
        assert_close(model(x), ck.compile(layer, backend="reference")(x), scale=10)
        kinds = {type(node.primitive).__name__ for node in model._executors[0].plans[0].graph.nodes}
        assert ("ToTiles" in kinds) == (math == "fast")
        spoilt = x.copy()
        spoilt[1, 3, 2, 2] = np.inf
        hidden = np.isfinite(model(spoilt)) & ~np.isfinite(ck.compile(layer, backend="reference")(spoilt))
        assert not hidden.any()


@pytest.mark.exhaustive
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("strides", [1, 2])
@pytest.mark.parametrize("pool", [ck.ops.max_pool, ck.ops.average_pool])
def test_pooling_that_is_compiled_for_its_shape(pool, strides, layout, monkeypatch):
    monkeypatch.setattr(steps, "LEAST_SPECIALIZED_WORK", 0)
    monkeypatch.setattr(steps, "_specialized", set())
    x = values(2, 35, 70, 67)
    x[0, 0, 0, 0], x[0, 3, 33, 32], x[1, 34, 69, 66] = np.nan, np.nan, np.nan
    x[1, 5, 40, 15], x[1, 5, 44, 15] = np.inf, -np.inf  # their sum looks like a NaN among the inputs
    options = {"kernel_shape": 3, "pads": 1, "strides": strides, "layout": layout}
    found = pool(x, **options, backend=variants.register("cpu-tuned"))
    assert_close(found, pool(x, **options, backend="reference"))
    assert len(steps._specialized) == 1


@pytest.mark.parametrize("pool", [ck.ops.max_pool, ck.ops.average_pool])
def test_a_call_is_compiled_for_its_shape_once_that_has_repeated_and_keeps_every_bit(pool, monkeypatch):
    monkeypatch.setattr(steps, "_specialized", set())
    x = values(1, 16, 197, 191)
    first = [pool(x, kernel_shape=3, pads=1, backend="cpu") for _ in range(CALLS_BEFORE_SPECIALIZING)]
    assert not steps._specialized
    assert pool(x, kernel_shape=3, pads=1, backend="cpu").tobytes() == first[0].tobytes()
    assert len(steps._specialized) == 1


def test_only_so_many_kernels_are_compiled_for_their_shape(monkeypatch):
    monkeypatch.setattr(steps, "_specialized", set(map(str, range(steps._MOST_SPECIALIZED))))
    counts = []
    for side in 201, 202, 203:
        model = ck.compile(lambda x: ck.ops.max_pool(x, kernel_shape=3), backend="cpu")
        assert model(np.ones((1, 8, side, side), "float32")).all()
        counts.append(jit.compiled_count())
    assert counts[0] == counts[2]


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_helpers_sleep_when_idle_and_a_forked_child_gets_its_own():
    program = """
import os, time, numpy as np, crosskern as ck
x = np.ones((600, 600), "float32")
model = ck.compile(lambda x: x @ x, backend="cpu", threads=3)
model(x)
from crosskern_cpu.pool import pool
while len(pool._asleep) < 2:
    time.sleep(0.01)
if (child := os.fork()) == 0:
    os._exit(int((model(x) != 600).any()))
assert os.waitpid(child, 0)[1] == 0 and (model(x) == 600).all()
"""
    python("-c", program)


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("cortex-a72", "none"), ("neoverse-n1", "udot"), ("apple-m1", "udot"), ("apple-m2", "usdot")],
)
def test_an_arm_cpu_gets_its_best_product_of_bytes(name, instruction):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple := "aarch64-unknown-linux-gnu").create_target_machine(name)
    host = describe(triple, name, "", lambda text: machine.emit_assembly(binding.parse_assembly(text)))
    assert host.byte_dot == instruction


@pytest.mark.exhaustive
def test_the_kernels_compile_for_neon(monkeypatch):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(features="+neon")
    listings = {}

    def assemble(identity, emit, *_):
        if identity not in listings:
            emit(module := ir.Module(), "kernel")
            listings[identity] = machine.emit_assembly(binding.parse_assembly(str(module)))
        return stand_in

    stand_in = threads.runtime_key()
    monkeypatch.setattr(jit, "host", lambda: Host("NEON", 16, 32, True, "none"))
    monkeypatch.setattr(jit, "key_of", assemble)
    for network, feeds in (
        (networks.squeezenet(), networks.image_feeds(1)),
        (networks.seeded_minilm(), networks.token_feeds(1, 8)),
    ):
        ck.load(network, backend="cpu")._executors[0].prepare(list(feeds.values()))
    products = [text for identity, text in listings.items() if "_Product" in identity]
    assert products and all(re.search(r"fmla\s+v\d+\.4s", text) for text in products)


def test_a_narrowed_store_of_one_lane_stays_narrow_with_avx512(monkeypatch):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("x86_64-unknown-linux-gnu").create_target_machine("skylake-avx512")
    monkeypatch.setattr(jit, "host", lambda: Host("AVX-512", 64, 32, True, "pmaddwd"))
    code = Code(module := ir.Module(), "kernel", 2)
    source, target = map(Pointer.at, code.parameters, (INT32, INT8))
    strip = Strip(code.constant(0), 16)
    target.store(strip.only(code.iota(16, INT32) < 1), source.load(strip).resize(INT8))
    code.finish()
    assert re.search(r"vpmovdb.*\{%k", machine.emit_assembly(binding.parse_assembly(str(module))))
