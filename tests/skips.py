"""Fails if the JUnit reports of pytest or CTest show a skip that is not expected."""

import argparse
import re
import sys
from xml.etree import ElementTree


def skips(report):
    """Each as "TEST: REASON"."""
    for case in ElementTree.parse(report).iter("testcase"):
        for skipped in case.iter("skipped"):
            reason = skipped.get("message")
            if reason == "collection skipped":  # of a whole file, whose reason is in the text
                reason = skipped.text
            yield f"{case.get('name')}: {reason}"
        if case.get("status") == "disabled":
            yield f"{case.get('name')}: disabled"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+")
    parser.add_argument(
        "--expect", nargs="+", default=[], help='regular expressions for "TEST: REASON"'
    )
    arguments = parser.parse_args()
    unexpected = [
        f"unexpected skip: {skip}"
        for report in arguments.reports
        for skip in skips(report)
        if not any(re.search(pattern, skip) for pattern in arguments.expect)
    ]
    if unexpected:
        sys.exit("\n".join(unexpected))


if __name__ == "__main__":
    main()
