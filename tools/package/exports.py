"""Prints the version script of the shared library.

It exports what the public headers name, and nothing else: neither Sluice's
internals, nor its instances of the standard library's templates, since an
application's may come from another compiler.

Usage: exports.py public_headers.txt ALL_HEADERS...
"""

import itertools
import re
import sys
from pathlib import Path

# The patterns are mangled names, since a template's readable name starts with
# its return type. Each part of one is its length and then its text.
NAMESPACES = (
    "6sluice",
    "6sluice8internal",
    "6sluice4prim",
    "6sluice9scheduler",
    "6sluice10transforms",
)
# A name or a function's static variable, then a method's const, & and &&.
PREFIXES = [
    start + qualifiers
    for start in ("_ZN", "_ZZN")
    for qualifiers in ("", "K", "R", "O", "KR", "KO")
]
OPERATOR = "[a-z]"


def public_names(roots: list[str], headers: list[str]) -> set[str]:
    """The capitalised words in the code of `roots` and of all that they include."""
    paths = {path.rpartition("/sluice/")[2]: Path(path) for path in headers}
    names: set[str] = set()
    pending, seen = list(roots), set(roots)
    while pending:
        code = re.sub(
            r"//.*|friend (class|struct) .*", "", paths[pending.pop()].read_text()
        )
        names.update(re.findall(r"\b[A-Z][A-Za-z0-9]*\b", code))
        included = set(re.findall(r'#include "sluice/(.*)"', code)) - seen
        seen |= included
        pending += included
    return names


def main(arguments: list[str]) -> None:
    names = public_names(Path(arguments[0]).read_text().split(), arguments[1:])
    parts = [OPERATOR] + [f"{len(name)}{name}" for name in sorted(names)]
    print("{ global:")
    for pieces in itertools.product(PREFIXES, NAMESPACES, parts):
        print(f"  {''.join(pieces)}*;")
    print("local: *; };")


if __name__ == "__main__":
    main(sys.argv[1:])
