"""Shape lists: tables, cuBLASLt logs and TunableOp files in, and one kind of CSV out."""

from harness.spec.shapes.note import layout_note
from harness.spec.shapes.reader import read_shapes
from harness.spec.shapes.shape_list import Shape, ShapeList
from harness.spec.shapes.writer import shapes_csv

__all__ = ["Shape", "ShapeList", "layout_note", "read_shapes", "shapes_csv"]
