"""The arguments and flags of the second release, which every later one must take."""

import ast
import json
import re
import subprocess
from pathlib import Path

import sluice

RELEASED = Path("names.json")


def signatures():
    """By public name: the arguments of each overload, with * before the keywords."""
    found = {}

    def visit(scope, prefix):
        for node in scope.body:
            if re.match("_[^_]", name := getattr(node, "name", "_x")):
                continue
            overloads = found.setdefault(prefix + name, [])
            if isinstance(node, ast.ClassDef):
                visit(node, f"{prefix}{name}.")
            else:
                words = [x.arg for x in node.args.posonlyargs + node.args.args]
                keywords = [x.arg for x in node.args.kwonlyargs]
                overloads.append(" ".join([*words, "*", *keywords]))

    folder = Path(sluice.__file__).parent
    for name in ("_core.pyi", "_page.py", "_scopes.py", "_torch.py"):
        visit(ast.parse((folder / name).read_text()), "")
    return {k: v for k, v in found.items() if hasattr(sluice, k.split(".")[0])}


def flags_of(command):
    usage = subprocess.check_output(["sluice", command, "--help"], text=True)
    return sorted(set(re.findall(r"--[a-z][-\w]+", usage)))


def extends(new, old):
    (new_words, new_keywords), (words, keywords) = new.split("*"), old.split("*")
    named = {*new_words.split(), *new_keywords.split()}
    return new_words.startswith(words) and set(keywords.split()) <= named


def test_functions_take_the_released_arguments():
    present = signatures()
    for name, overloads in json.loads(RELEASED.read_text())["python"].items():
        assert name in present
        for old in overloads:
            assert any(extends(new, old) for new in present[name]), (name, old)


def test_commands_take_the_released_flags():
    for command, flags in json.loads(RELEASED.read_text())["tool"].items():
        assert set(flags.split()) <= set(flags_of(command)), command
