"""Windows' Python under Wine, and an Arm Python under qemu. Each gives a command that stands for `python`."""

import shutil
from functools import cache

from tests.platforms.installation import HOME, dawn, debian, inside, made, python_packages, run

# Direct3D needs a screen, and Wine's Python needs pipes for its streams.
_WINE = """
Xvfb :1 -nolisten tcp >/dev/null 2>&1 &
until [ -e /tmp/.X11-unix/X1 ]; do sleep 0.1; done
true | /usr/lib/wine/wine64 "$@"
"""


@cache
def _emulators():
    return debian(
        "emulators",
        "trixie",
        ["wine", "wine64", "xvfb", "mesa-vulkan-drivers", "qemu-user", "dash", "coreutils"],
    )


@cache
def _windows_python():
    root, package = _emulators(), "python=3.12"
    # Wine's package does this when it is installed.
    shutil.copy(
        root / "usr/x86_64-w64-mingw32/lib/zlib1.dll", root / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows"
    )
    conda = "micromamba", "create", "--yes", "--root-prefix", HOME / "conda", "--platform=win-64"
    channel = "--override-channels", "--channel=conda-forge"
    folder = made("windows", package, lambda folder: run(*conda, *channel, "--prefix", folder, package))
    shutil.copy(dawn() / "dist/win32-x64/d3dcompiler_47.dll", folder)
    return folder, python_packages("windows-packages", "3.12", "win_amd64")


def windows(without=""):
    """A new Windows each time. `without` is a library that Windows is to lack."""
    python, packages = _windows_python()
    # Microsoft's C library and shader compiler take the place of Wine's own, and nothing opens a window.
    overrides = f"ucrtbase=n,b;d3dcompiler_47=n;mscoree,mshtml,winedbg.exe,winemenubuilder.exe,{without}=d"
    sandbox = inside(
        _emulators(),
        DISPLAY=":1",
        XDG_RUNTIME_DIR="/tmp",
        WINEPREFIX="/tmp/wine",
        WINEDEBUG="-all",
        WINEDLLOVERRIDES=overrides,
        WINEPATH=f"Z:{python};Z:{python}/Library/bin",
        PYTHONPATH=f"Z:{packages}",
    )
    return [*sandbox, "--tmpfs", "/var/lib/xkb", "sh", "-c", _WINE, "-", python / "python.exe"]


@cache
def _arm_python():
    root = debian("arm", "trixie", ["python3", "libstdc++6", "libgomp1"], "arm64")
    platforms = (f"manylinux{tag}_aarch64" for tag in ("_2_28", "_2_27", "2014"))
    return root, python_packages("arm-packages", "3.13", *platforms)


def arm(cpu):
    """`cpu` is one of qemu's."""
    root, packages = _arm_python()
    qemu = _emulators() / "usr/bin/qemu-aarch64"
    return [*inside(root, PYTHONPATH=packages), qemu, "-cpu", cpu, "/usr/bin/python3"]
