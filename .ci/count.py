"""Prints how many test cases passed, from the folder that .ci/run fills.

Each stage leaves NAME.status, its exit code. A test stage also leaves
NAME.events, Bazel's build events, which point to each test's XML report.
"""

import collections
import json
import sys
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree


def reports(events: Path) -> Iterator[str]:
    for line in events.read_text().splitlines():
        result = json.loads(line).get("testResult", {})
        for output in result.get("testActionOutput", []):
            if output["name"] == "test.xml":
                path = urllib.parse.urlparse(output["uri"]).path
                yield urllib.request.url2pathname(path)


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def main() -> int:
    total: collections.Counter[str] = collections.Counter()
    for status in Path(sys.argv[1]).glob("*.status"):
        events = status.with_suffix(".events")
        counts = collections.Counter(
            outcome(case)
            for report in (reports(events) if events.exists() else [])
            for case in ElementTree.parse(report).iter("testcase")
        )
        if int(status.read_text()) != 0:
            counts["failed"] = max(counts["failed"], 1)
        total += counts
    print(", ".join(f"{total[key]} {key}" for key in ("passed", "failed", "skipped")))
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
