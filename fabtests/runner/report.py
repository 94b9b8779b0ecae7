"""Progress lines, failure reports and JUnit XML."""

import re
import textwrap
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from .verdict import Result

LABELS = {"passed": "pass", "failed": "FAIL", "skipped": "skip"}
MAX_DETAIL_LINES = 80


def progress(result: Result, done: int, total: int) -> str:
    test = result.test
    line = f"[{done:{len(str(total))}}/{total}] {LABELS[result.outcome]} {result.seconds:5.1f}s {test.set}: {test.name}"
    return f"{line}  {result.note}".rstrip()


def failure(result: Result, max_lines: int | None = MAX_DETAIL_LINES) -> str:
    lines = []
    for problem in result.problems:
        lines.append(f"{problem.side}: {problem.summary}")
        detail = textwrap.indent(problem.detail, "    ").splitlines()
        lines += detail[:max_lines]
        if max_lines and len(detail) > max_lines:
            lines.append("    ...")
    return textwrap.indent("\n".join([*lines, f"logs: {result.logs}"]), "    ")


def summary(results: list[Result]) -> str:
    lines = [f"failed: {result.test.set}: {result.test.name}" for result in results if result.outcome == "failed"]
    for name in dict.fromkeys(result.test.set for result in results):
        notes = "".join(result.note for result in results if result.test.set == name)
        if counts := re.findall(r"\[(\d+)/(\d+)\]", notes):
            good, total = (sum(map(int, column)) for column in zip(*counts, strict=True))
            lines.append(f"{name}: {good} of {total} configurations succeeded")
    count = Counter(result.outcome for result in results)
    return "\n".join([*lines, f"{count['passed']} passed, {count['failed']} failed, {count['skipped']} skipped"])


def printable(text: str) -> str:
    """XML cannot carry control characters, even escaped."""
    return re.sub(r"[\x00-\x08\x0b-\x1f]", "?", text)


def write_junit(results: list[Result], path: Path) -> None:
    root = ElementTree.Element("testsuites")
    for name in dict.fromkeys(result.test.set for result in results):
        members = [result for result in results if result.test.set == name]
        count = Counter(result.outcome for result in members)
        totals = {"tests": len(members), "failures": count["failed"], "skipped": count["skipped"]}
        suite = ElementTree.SubElement(root, "testsuite", {key: str(n) for key, n in totals.items()}, name=name)
        for result in members:
            case = ElementTree.SubElement(
                suite, "testcase", classname=name, name=result.test.name, time=f"{result.seconds:.3f}"
            )
            if result.outcome == "skipped":
                ElementTree.SubElement(case, "skipped", message=result.note)
            elif result.outcome == "failed":
                message = "; ".join(f"{problem.side}: {problem.summary}" for problem in result.problems)
                element = ElementTree.SubElement(case, "failure", message=printable(message))
                element.text = printable(failure(result, None))
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
