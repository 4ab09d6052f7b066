"""Writes tydiff's `.pyi` files from the table of signatures."""

import argparse
import sys
from pathlib import Path

from .files import render

PACKAGE = Path(__file__).resolve().parents[2] / "tydiff"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stubs.signatures", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    check = parser.parse_args().check
    for module, text in render().items():
        path = PACKAGE / f"{module}.pyi"
        if path.exists() and path.read_text() == text:
            continue
        if check:
            sys.exit(f"{path} is stale; run `python -m stubs.signatures`")
        path.write_text(text)


if __name__ == "__main__":
    main()
