"""Prints the version script of the shared library.

It exports what the public headers name, and nothing else: neither Sluice's
internals, nor its instances of the standard library's templates, since an
application's may come from another compiler.

Usage: exports.py public_headers.txt ALL_HEADERS...
"""

import re
import sys
from pathlib import Path

NAMESPACES = ("sluice", "sluice::internal", "sluice::scheduler")


def public_names(roots: list[str], headers: list[str]) -> set[str]:
    """The capitalised words in the code of `roots` and of all that they include."""
    paths = {path.rpartition("/sluice/")[2]: Path(path) for path in headers}
    names: set[str] = set()
    pending, seen = list(roots), set(roots)
    while pending:
        code = re.sub(r"//.*", "", paths[pending.pop()].read_text())
        names.update(re.findall(r"\b[A-Z][A-Za-z0-9]*\b", code))
        included = set(re.findall(r'#include "sluice/(.*)"', code)) - seen
        seen |= included
        pending += included
    return names


def main(arguments: list[str]) -> None:
    names = public_names(Path(arguments[0]).read_text().split(), arguments[1:])
    print('{ global: extern "C++" {')
    for namespace in NAMESPACES:
        print(f"  {namespace}::operator*;")
        for name in sorted(names):
            print(f"  {namespace}::{name}[!A-Za-z0-9_]*;")
    print("}; local: *; };")


if __name__ == "__main__":
    main(sys.argv[1:])
