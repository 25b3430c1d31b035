"""Prints, as JSON, what junitparser makes of the JUnit XML on standard input."""

import json
import sys

from junitparser import JUnitXml, TestCase


def describe(case: TestCase) -> dict[str, object]:
    results = [{"kind": type(result).__name__, "message": result.message, "text": result.text} for result in case.result]
    return {"name": case.name, "class": case.classname, "result": next(iter(results), None), "out": case.system_out}


def main() -> None:
    report = JUnitXml.fromstring(sys.stdin.buffer.read())
    counts = [report.tests, report.failures, report.errors, report.skipped]
    json.dump({"counts": counts, "cases": [describe(case) for suite in report for case in suite]}, sys.stdout)


if __name__ == "__main__":
    main()
