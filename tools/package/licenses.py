"""Copies the licences of the conda packages that an archive takes code from.

Usage: licenses.py ENVIRONMENT FOLDER BUNDLED_FILE...
"""

import json
import shutil
import sys
from pathlib import Path

# Headers and schemas, which leave no file of their own in the archive.
COMPILED_IN = {"cli11", "dlpack", "nanobind", "nlohmann_json", "onnx"}


def main() -> None:
    prefix, folder, *paths = map(Path, sys.argv[1:])
    bundled = {str(path.resolve().relative_to(prefix.resolve())) for path in paths}
    folder.mkdir(parents=True)
    index = ""
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        name, files = package["name"], package["files"]
        if name not in COMPILED_IN and bundled.isdisjoint(files):
            continue
        index += f"{name} {package['version']}: {package['license']}\n"
        # Most texts are not installed, but stay where the package was unpacked.
        unpacked = Path(package["extracted_package_dir"], "info/licenses")
        if unpacked.is_dir():
            shutil.copytree(unpacked, folder / name)
        for file in files:
            if file.startswith("share/licenses/"):
                (folder / name).mkdir(exist_ok=True)
                shutil.copy(prefix / file, folder / name)
        if not any((folder / name).glob("*")):
            print(f"Warning: no licence text in {unpacked}", file=sys.stderr)
    (folder / "INDEX").write_text(index)


if __name__ == "__main__":
    main()
