"""Compilers for devices that are not here. Each gives a command that compiles recorded kernels."""

import json
from functools import cache

from tests.platforms.installation import ROOT, dawn, debian, inside

# Runs the command in $1 on each of the other arguments.
_EACH = """
command=$1; shift; failed=0
for file; do $command "$file" >/tmp/log 2>&1 || { echo "$file:"; cat /tmp/log; failed=$((failed + 1)); }; done
echo "$(($# - failed)) compiled, $failed failed"; [ $failed = 0 ]
"""


def records(folder):
    """Each kernel's path without a suffix, and what `plugin` noted about it."""
    return {path.with_suffix(""): json.loads(path.read_text()) for path in sorted(folder.glob("*/*.json"))}


def one_of_each_kind(folder):
    """The OpenCL kernels that bring a new trait. All of them would take the compilers an hour."""
    seen = set()
    for path, record in sorted(records(folder).items(), key=lambda pair: -len(pair[1]["traits"])):
        if not seen.issuperset(record["traits"]):
            seen.update(record["traits"])
            yield path.with_suffix(".cl")


@cache
def _vendors():
    packages = ["clang-15", "lld-15", "rocm-device-libs", "intel-opencl-icd", "dash", "coreutils"]
    return debian("compilers", "bookworm", packages)


def tint(folder):
    return ["node", ROOT / "tests/platforms/tint.mjs", dawn(), *sorted(folder.glob("*/*.wgsl"))]


def amd(folder):
    """For a Radeon RX 6000."""
    target = "-target amdgcn-amd-amdhsa -mcpu=gfx1030"
    libraries = "--rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode"
    return _each(f"clang-15 -cl-std=CL1.2 -w {target} {libraries} -o /tmp/out", folder)


def intel(folder):
    """For Tiger Lake's integrated GPU."""
    return _each("ocloc compile -device tgllp -options -w -out_dir /tmp -file", folder)


def _each(command, folder):
    return [*inside(_vendors()), "sh", "-c", _EACH, "-", command, *one_of_each_kind(folder)]
