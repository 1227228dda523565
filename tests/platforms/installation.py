"""What the platforms are made of. All of it is unpacked under `.platforms`, and none is installed."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / ".platforms"


def run(*command):
    """A step of the set-up, which shows its output only if it fails."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(done.args)} failed:\n{done.stdout}{done.stderr}")


def require_tools():
    if not all(map(shutil.which, ["mmdebstrap", "bwrap", "npm"])):
        packages = "mmdebstrap", "debian-archive-keyring", "bubblewrap", *["npm"] * (not shutil.which("npm"))
        run("sh", ROOT / ".ci/install", "The platforms need more tools", *packages)
    if not shutil.which("micromamba"):
        sys.exit("Install micromamba, which fetches conda-forge's Python for Windows.")


def made(name, recipe, make):
    """The folder of that name. `make(folder)` fills it, unless it has done so for this recipe already."""
    folder, stamp = HOME / name, HOME / f"{name}.recipe"
    if not (stamp.exists() and stamp.read_text() == repr(recipe)):
        print(f"Setting up {folder.relative_to(ROOT)}", flush=True)
        HOME.mkdir(exist_ok=True)
        stamp.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        make(folder)
        stamp.write_text(repr(recipe))
    return folder


def debian(name, suite, packages, architecture="amd64"):
    """A root folder with these packages and all that they need."""
    options = "--variant=extract", f"--architectures={architecture}", f"--include={','.join(packages)}", suite
    return made(name, options, lambda folder: run("mmdebstrap", *options, folder))


def inside(root, **environment):
    """The start of a command that runs in a Debian root. It has no network, and no process outlives it."""
    mounts = [
        ("--ro-bind", root / name, f"/{name}")
        if (root / name).is_dir()
        else ("--symlink", f"usr/{name}", f"/{name}")
        for name in ("usr", "etc", "bin", "lib", "lib64")
    ]
    mounts += [("--dev", "/dev"), ("--proc", "/proc"), ("--tmpfs", "/tmp"), ("--bind", ROOT, ROOT)]
    variables = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"} | environment
    options = [*mounts, ("--clearenv",), *(("--setenv", *pair) for pair in variables.items())]
    isolation = "--unshare-pid", "--unshare-net", "--unshare-ipc", "--die-with-parent"
    return ["bwrap", *(word for option in options for word in option), *isolation, "--chdir", ROOT]


def python_packages(name, version, *platforms):
    """A folder with crosskern as it is now, what it needs, and pytest, all as wheels for another Python."""
    pip = sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:", "--upgrade"
    options = f"--python-version={version}", *(f"--platform={platform}" for platform in platforms)
    # pip reads markers as on this machine, and so would leave out colorama, which Windows needs.
    wanted = *options, ROOT, "pytest", "hypothesis", "cloudpickle", "colorama"
    recipe = wanted, (ROOT / "pyproject.toml").read_text()
    folder = made(name, recipe, lambda folder: run(*pip, "--target", folder, *wanted))
    run(*pip, "--target", folder, "--no-deps", ROOT)
    return folder


def dawn():
    """Chrome's WebGPU, as a package for Node. It has Tint in it, and ships Microsoft's FXC."""
    package = "webgpu@0.6"
    folder = made(
        "dawn", package, lambda folder: run("npm", "install", "--ignore-scripts", "--prefix", folder, package)
    )
    return folder / "node_modules/webgpu"
