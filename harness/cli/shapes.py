"""`shapes`."""

import sys
from argparse import Namespace

from harness.cli.output import progress
from harness.spec.shapes import read_shapes, shapes_csv


def shapes(arguments: Namespace) -> int:
    shape_list = read_shapes(arguments.file, progress)
    sys.stdout.buffer.write(shapes_csv(shape_list).encode())  # UTF-8 whatever the locale
    for reason, calls in shape_list.skipped.items():
        print(f"skipped {calls:,} call{'s' * (calls != 1)}: {reason}", file=sys.stderr)
    return 0
