"""Runs the errands of tests/harness/logins.py with the library that its argument names."""

import json
import sys
from importlib import import_module
from types import SimpleNamespace


def main():
    library = import_module(f"on_{sys.argv[1].replace('-', '_')}")
    for line in sys.stdin:
        errand = SimpleNamespace(**json.loads(line))
        try:
            answer = getattr(library, errand.action)(errand)
        except library.Failure as failure:
            answer = {"error": repr(failure)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
