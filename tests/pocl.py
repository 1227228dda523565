"""Makes PoCL compile a small kernel three times as fast, which saves the tests a fifth of their time.

Most of that time goes into parsing 17,000 declarations of built-in functions. Here a kernel gets only those
of the functions that it names, with all their overloads, so it compiles to the same code. The tests that
start a process of their own use the whole header.

Without PoCL's optimiser a kernel takes a third less again, and runs half as fast.
"""

import os
import re
from functools import cache
from pathlib import Path

HEADER = Path("/usr/share/pocl/include/opencl-c.h")  # of Debian's and Ubuntu's PoCL
optimises = True


@cache
def _lines():
    """Each with the name of the function that it declares, if it is one whole declaration."""
    text = re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.DOTALL).replace(
        "#ifndef _OPENCL_H_", "#if 1"
    )
    declared = re.compile(r"\w+ __ovld [\w ]*?(\w+)\([^;()]*\);")
    return [(line, (found := declared.fullmatch(line)) and found[1]) for line in text.splitlines() if line]


def shorten_header():
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")  # as the backend does before it imports pyopencl
    from crosskern_opencl import device

    class Program(device.cl.Program):
        def __init__(self, context, source=None):
            self.is_short = (
                source
                and context.devices[0].type & device.cl.device_type.CPU
                and context.devices[0].platform.version.startswith("OpenCL 3.0 PoCL 3.")
            )
            if self.is_short:
                names = {None, *re.findall(r"\w+", source)}
                source = "\n".join([*(line for line, name in _lines() if name in names), source])
            super().__init__(context, source)

        def build(self, options=()):
            own = ["-D_OPENCL_H_", f"-I{HEADER.parent}", *["-cl-opt-disable"] * (not optimises)]
            return super().build([*options, *own * bool(self.is_short)])

    device.cl.Program = Program
