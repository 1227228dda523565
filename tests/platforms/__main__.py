"""Runs the platforms side by side, then the compilers on the kernels that those made."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from tests.platforms import compilers, emulators
from tests.platforms.installation import HOME, ROOT, require_tools

KERNELS, LOGS = HOME / "kernels", HOME / "logs"

CASES = [
    "tests/backends/test_cases.py",
    "tests/platforms/test_small_networks.py",
    "tests/language/test_safety.py",
    "tests/language/test_calls.py",
]
NUMBERS = ["tests/definitions/test_accuracy.py", "tests/definitions/test_semantics_numbers.py"]
SHADERS = [
    "tests/definitions/test_attention.py",
    "tests/passes/test_transformers.py",
    "tests/language/test_control.py",
    "tests/language/test_kept_values.py",
    "tests/language/test_numbers.py",
    "tests/fuzz/test_programs.py",
    "tests/gpu/test_loops.py",
    "tests/gpu/test_calibration.py",
    "tests/passes/test_layers.py",
    "tests/platforms/test_long_kernels.py",
]
WEBGPU = "webgpu and not baseline and not finite"
NO_GPU = "not webgpu and not opencl"
DECODING, LAYERS = "tests/backends/test_cpu_decoding.py", "tests/backends/test_cpu_layers.py"
LOOPS, PLANS = "tests/runtime/test_native_loops.py", "tests/runtime/test_plan_cache.py"
BYTES = "(cpu-tuned and (integer or qlinear)) or rows_that_bytes"


class Platform(NamedTuple):
    python: Any  # gives the command
    device: str  # as `--device` takes it
    files: list[str]
    keywords: str
    sampled: int  # a sample has one case in so many; odd, to get both general and tuned ones


# The longest come first.
PLATFORMS = {
    "arm": Platform(
        partial(emulators.arm, "neoverse-n1"),
        "cpu=with udot",
        [*CASES, DECODING, LAYERS, LOOPS],
        f"(cpu or native_loops) and {NO_GPU}",
        61,
    ),
    # Wine has crashed after some 2,900 shaders in one process, so these take two.
    "direct3d": Platform(emulators.windows, "webgpu=D3D12", CASES + NUMBERS, WEBGPU, 15),
    "direct3d-shaders": Platform(emulators.windows, "webgpu=D3D12", SHADERS, WEBGPU, 15),
    "windows": Platform(
        emulators.windows,
        "cpu=",
        [*CASES, *NUMBERS, DECODING, LAYERS, LOOPS, PLANS, "tests/platforms/test_libm.py"],
        f"(cpu and not avx2) or (native_loops or plan_cache) and {NO_GPU}",
        15,
    ),
    "vulkan": Platform(partial(emulators.windows, "d3d12"), "webgpu=Vulkan", CASES + SHADERS, WEBGPU, 31),
    "arm-usdot": Platform(
        partial(emulators.arm, "neoverse-v1"), "cpu=with usdot", [CASES[0], DECODING], BYTES, 9
    ),
    "arm-plain": Platform(partial(emulators.arm, "cortex-a72"), "cpu=(NEON)", [CASES[0], DECODING], BYTES, 9),
}
COMPILERS = {"intel": compilers.intel, "amd": compilers.amd, "tint": compilers.tint}


def pytest_on(name, is_sample):
    python, device, files, keywords, sampled = PLATFORMS[name]
    options = [f"--device={device}", f"--every={sampled if is_sample else 1}", "-k", keywords]
    if device.startswith("webgpu"):
        shutil.rmtree(KERNELS / name, ignore_errors=True)
        (KERNELS / name).mkdir(parents=True)
        options.append(f"--kernels={(KERNELS / name).relative_to(ROOT)}")
    plugins = "-p", "tests.platforms.plugin", "-p", "no:cacheprovider"
    return [*python(), "-m", "pytest", "-q", "-o", "addopts=", *plugins, *options, *files]


def passes(name, command):
    """Runs the command, and prints the last line of its log."""
    start, log = time.monotonic(), LOGS / f"{name}.txt"
    # Wine's Python needs a pipe, and cannot write to a file.
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    log.write_bytes(done.stdout)
    *_, last = ["", *done.stdout.decode(errors="replace").strip().splitlines()]
    verdict = f"FAILED, see {log.relative_to(ROOT)}: " if done.returncode else ""
    print(f"{name:16} {(time.monotonic() - start) / 60:4.1f} min  {verdict}{last}", flush=True)
    return not done.returncode


def all_pass(commands):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(passes, commands, commands.values())))


def print_slowest_shaders():
    records = compilers.records(KERNELS).items()
    times = sorted(
        (record["seconds"], path.name) for path, record in records if "direct3d" in path.parent.name
    )
    print(f"Of {len(times)} shaders, FXC and the driver took longest on these, and should stay under 3 s:")
    for seconds, name in times[:-6:-1]:
        print(f"  {seconds:4.1f} s  {name}")


def main():
    parser = argparse.ArgumentParser("make platforms ARGS=", description=__doc__)
    parser.add_argument("--sample", action="store_true", help="some of the cases, in five minutes")
    parser.add_argument(
        "--only", nargs="+", choices=[*PLATFORMS, *COMPILERS], default=[*PLATFORMS, *COMPILERS]
    )
    options = parser.parse_args()
    require_tools()
    LOGS.mkdir(parents=True, exist_ok=True)
    ok = all_pass({name: pytest_on(name, options.sample) for name in PLATFORMS if name in options.only})
    chosen = [name for name in COMPILERS if name in options.only]
    if chosen and not compilers.records(KERNELS):
        sys.exit("There are no kernels to compile: run direct3d or vulkan first.")
    ok &= all_pass({name: COMPILERS[name](KERNELS) for name in chosen})
    if any("direct3d" in name for name in options.only):
        print_slowest_shaders()
    sys.exit(not ok)


main()
