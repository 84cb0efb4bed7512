"""The child process of a fuzzer that is written in Python.

Such a fuzzer is a module with `case(random, reach)`. That makes a case from the generator, prints
what it is, calls `reach` with a label for each thing that it reached, and raises on a fault.
"""

import faulthandler
import importlib
import os
import sys
import traceback
import warnings
from random import Random


def main(name):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    sys.stdout = sys.stderr
    case = importlib.import_module(f"fuzz.{name}").case
    print("ready", file=answers)
    for line in sys.stdin:
        fields = ["pass"]
        try:
            case(Random(int(line)), fields.append)
        except Exception:
            traceback.print_exc()
            fields = ["fail", "a failed check"]
        print("\t".join(fields), file=answers)


main(sys.argv[1])
