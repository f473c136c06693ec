"""The build backend that pip calls. As a script, it builds the wheel for tools/wheel.

Usage: wheel_backend.py FOLDER
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def build(folder: str, *startup: str) -> str:
    """Returns the name of the wheel's file."""
    bazel = [str(ROOT / "tools/bazel"), *startup]
    links = ["--experimental_convenience_symlinks=ignore"] if startup else []
    subprocess.run([*bazel, "build", *links, "//python:wheel"], cwd=ROOT, check=True)
    output = subprocess.check_output([*bazel, "info", "bazel-bin"], cwd=ROOT, text=True)
    return copy_wheel(Path(output.strip(), "python/sluice.whl"), Path(folder))


def copy_wheel(built: Path, folder: Path) -> str:
    """Gives it the name that pip requires, which has its version and tag."""
    with zipfile.ZipFile(built) as wheel:
        info = next(name for name in wheel.namelist() if name.endswith("/WHEEL"))
        tag = wheel.read(info).decode().split("Tag: ")[1].strip()
    name = f"{info.removesuffix('.dist-info/WHEEL')}-{tag}.whl"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(built, folder / name)
    return name


def build_wheel(
    wheel_directory: str,
    config_settings: object = None,
    metadata_directory: object = None,
) -> str:
    # pip's clone is temporary, so no server and no output may outlast it.
    with tempfile.TemporaryDirectory() as output:
        return build(wheel_directory, "--batch", f"--output_base={output}")


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    source = (ROOT / "tools/cli/command_line.cc").read_text()
    name = "sluice-" + source.split('kVersion[] = "sluice ')[1].split('"')[0]
    archive = Path(sdist_directory, name + ".tar.gz").resolve()
    command = ["git", "archive", f"--prefix={name}/", f"--output={archive}", "HEAD"]
    subprocess.run(command, cwd=ROOT, check=True)
    return archive.name


if __name__ == "__main__":
    print(Path(sys.argv[1], build(sys.argv[1])))
