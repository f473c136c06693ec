"""Packs python/sluice, its binaries and all that they load into a wheel.

A process may already hold other copies of the C++ library, Abseil, Protocol Buffers
or oneTBB, older or with ONNX's schema registered. So each bundled library, and every
symbol that it defines, gets a name of our own.

It runs in the root of the checkout, on the Python of python/environment.yml.

Usage: make_wheel.py WHEEL ENVIRONMENT TOOL LIBRARY MODULE...
"""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

TAG = "cp311-abi3-manylinux_2_34_x86_64"
PATCHELF = Path(sys.prefix, "bin/patchelf")
# Exceptions pass through other libraries' frames, so there must be one unwinder.
FROM_THE_SYSTEM = {"libgcc_s.so.1"}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(binaries: list[Path], environment: Path) -> dict[str, Path]:
    found = re.findall(r"(\S+) => (.*) \(0x", output_of("ldd", *binaries))
    return {
        name: Path(path)
        for name, path in found
        if Path(path).is_relative_to(environment) and name not in FROM_THE_SYSTEM
    }


def private_name(library: str) -> str:
    return "libsluice_" + library.removeprefix("lib")


def isolate(binaries: list[Path], libraries: dict[str, Path], folder: Path) -> None:
    """Copies the libraries into `folder`, and has all files use only those."""
    symbols = output_of("nm", "-D", "--defined-only", *libraries.values())
    # Those of type A are the names of versions.
    names = set(re.findall(r"^\w{16} [^A] ([^@\s]+)", symbols, re.MULTILINE))
    copies = [folder / private_name(name) for name in libraries]
    for library, copy in zip(libraries.values(), copies, strict=True):
        shutil.copyfile(library, copy)
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{name} sluice{name}\n" for name in sorted(names))
        renames.flush()
        for file in binaries + copies:
            output_of("strip", "--strip-unneeded", file)
            flags = ["--set-soname", file.name] if file in copies else []
            for name in output_of(PATCHELF, "--print-needed", file).split():
                if name in libraries:
                    flags += ["--replace-needed", name, private_name(name)]
            path = "$ORIGIN/" + os.path.relpath(folder, file.parent)
            output_of(PATCHELF, "--rename-dynamic-symbols", renames.name, file)
            output_of(PATCHELF, *flags, "--force-rpath", "--set-rpath", path, file)


def write_metadata(root: Path, version: str) -> Path:
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    info = root / f"sluice-{version}.dist-info"
    info.mkdir()
    fields = [
        ("Metadata-Version", "2.1"),
        ("Name", project["name"]),
        ("Version", version),
        ("Summary", project["description"]),
        ("Requires-Python", project["requires-python"]),
        *(("Requires-Dist", name) for name in project["dependencies"]),
    ]
    (info / "METADATA").write_text("".join(f"{k}: {value}\n" for k, value in fields))
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: sluice\nRoot-Is-Purelib: false\nTag: {TAG}\n"
    )
    scripts = "".join(f"{name} = {at}\n" for name, at in project["scripts"].items())
    (info / "entry_points.txt").write_text("[console_scripts]\n" + scripts)
    return info


def pack(root: Path, info: Path, wheel: Path) -> None:
    record = ""
    with zipfile.ZipFile(
        wheel, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
    ) as zip_:
        for file in sorted(path for path in root.rglob("*") if path.is_file()):
            data = file.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(
                b"="
            )
            record += (
                f'"{file.relative_to(root)}",sha256={digest.decode()},{len(data)}\n'
            )
            zip_.write(file, file.relative_to(root))
        zip_.writestr(f"{info.name}/RECORD", f"{record}{info.name}/RECORD,,\n")


def main(
    wheel: Path, environment: Path, tool: Path, library: Path, *modules: Path
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        package = root / "sluice"
        ignored = shutil.ignore_patterns("__pycache__", "*.pyi")
        shutil.copytree("python/sluice", package, ignore=ignored)
        places = {tool: package / "_bin", library: package / "_lib"}
        binaries = []
        for file in (tool, library, *modules):
            binaries.append(places.get(file, package) / file.name)
            binaries[-1].parent.mkdir(exist_ok=True)
            shutil.copyfile(file, binaries[-1])
            binaries[-1].chmod(0o755)
        libraries = libraries_of([tool, library, *modules], environment)
        isolate(binaries, libraries, package / "_lib")

        stubs = ["-m", "sluice._core", "-i", folder, "-o", str(package / "_core.pyi")]
        output_of(sys.executable, "-B", "-m", "nanobind.stubgen", "-q", "-P", *stubs)
        version = output_of(binaries[0], "--version").split()[1]
        with (package / "__init__.py").open("a") as source:
            source.write(f'\n__version__ = "{version}"\n')
        info = write_metadata(root, version)
        licenses = [sys.executable, "tools/package/licenses.py"]
        output_of(*licenses, environment, info / "licenses", *libraries.values())
        output_of(*licenses, sys.prefix, info / "licenses/python")
        pack(root, info, wheel)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
