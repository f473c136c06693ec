"""Turns the output of `bazel aquery` into compile_commands.json.

Usage: compile_commands.py EXECUTION_ROOT ENVIRONMENT <ACTIONS
"""

import json
import sys
from pathlib import Path


def main() -> None:
    directory, prefix = sys.argv[1:]
    # What the environment's GCC knows by itself, and Clang must be told.
    toolchain = [
        "--target=x86_64-conda-linux-gnu",
        f"--gcc-toolchain={prefix}",
        f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot",
        f"-idirafter{prefix}/include",
    ]
    commands = {}
    for action in json.load(sys.stdin)["actions"]:
        arguments = [
            word
            for word in action["arguments"] + toolchain
            if word not in ("-Werror", "-fno-canonical-system-headers")
        ]
        # Editors open the file in the checkout, not through Bazel's links.
        source = arguments.index("-c") + 1
        file = Path(arguments[source])
        if not file.is_relative_to("bazel-out"):
            arguments[source] = name = str(file.absolute())
            commands[name] = dict(directory=directory, file=name, arguments=arguments)
    Path("compile_commands.json").write_text(json.dumps([*commands.values()], indent=1))
    print(f"compile_commands.json: {len(commands)} files")


if __name__ == "__main__":
    main()
