"""What pytest does differently inside an emulator."""

import hashlib
import json
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from crosskern.gpu.reading import code_of
from crosskern.runtime import selection
from crosskern_opencl.printer import OpenClC
from crosskern_webgpu.device import Device

LEAST_OPENCL_PARAMETERS = 239


def pytest_addoption(parser):
    parser.addoption("--device", help="BACKEND=TEXT: stop unless that backend's device has TEXT in its name")
    parser.addoption("--every", type=int, default=1, help="run only every Nth of the parametrised cases")
    parser.addoption("--kernels", type=Path, help="a folder for every GPU kernel, in both languages")


def pytest_sessionstart(session):
    options = session.config.option
    if options.kernels:
        record_kernels(options.kernels)
    family, _, text = options.device.partition("=")
    if text not in (device := selection.named(family).device):
        pytest.exit(f"{family} is {device}; expected {text}", returncode=1)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    every = config.option.every
    items[:] = [item for n, item in enumerate(items) if n % every == 0 or item.get_closest_marker("always")]


def pytest_configure(config):
    config.addinivalue_line("markers", "always: a test that even a sample runs")


def traits(kernel):
    """Two kernels with the same traits use the same parts of their function and of the printer."""
    found = {
        f"{kernel.name} lanes={kernel.views[-1].lanes}",
        *(f"{v.dtype} {v.pattern}" for v in kernel.views[:-1]),
    }
    found.add(f"stores {kernel.views[-1].dtype} {kernel.views[-1].pattern}")
    for name, value in kernel.options:
        if name == "result":
            found |= {f"{step.op} {step.dtype}" for step in value}
        elif name == "folds":
            found |= {f"reduce {kind} {term[-1].dtype}" for kind, term in value}
        elif name != "code" and not isinstance(value, tuple):
            found.add(f"{kernel.name} {name}={value}")
    return sorted(found)


def as_for_opencl(kernel):
    """Its arguments are limited, so that backend writes constants into the source where there are many."""
    if len(kernel.parameters) <= LEAST_OPENCL_PARAMETERS:
        return kernel
    baked = {name: n for n, name in enumerate(kernel.parameters) if name.startswith(("constant", "high"))}
    passed = tuple(name for name in kernel.parameters if name not in baked)
    return replace(kernel, parameters=passed, baked=(*kernel.baked, *baked.items()))


def record_kernels(folder):
    compile_, one_at_a_time = Device._compile, threading.Lock()

    def recording(device, kernel, source):
        with one_at_a_time:
            start = time.thread_time()
            pipeline = compile_(device, kernel, source)
            seconds = time.thread_time() - start
        path = folder / f"{kernel.name}-{hashlib.sha256(source.encode()).hexdigest()[:12]}"
        path.with_suffix(".wgsl").write_text(source)
        kernel = as_for_opencl(kernel)
        path.with_suffix(".cl").write_text(OpenClC(kernel, code_of(kernel, False), unrolls=True).source())
        path.with_suffix(".json").write_text(json.dumps({"seconds": seconds, "traits": traits(kernel)}))
        return pipeline

    Device._compile = recording
