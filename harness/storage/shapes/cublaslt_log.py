"""cuBLASLt's log: one `[Trace]` line a call, in column-major terms."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, filterfalse

from harness.spec.dtypes import FP32
from harness.spec.errors import InputError, Unsupported
from harness.storage.shapes import values
from harness.storage.shapes.cells import call_from
from harness.storage.shapes.shape_list import Call, Tally

REMEDY = "it has no [Trace] line of a matmul, so record it with CUBLASLT_LOG_LEVEL=2"

_LAYOUTS = re.compile(
    r"\w+\]"
    + "".join(rf" {name}=(\w) {name}desc=\[([^\]]*)\]" for name in "ABCD")
    + r" computeDesc=\[((?:[^\[\]]|\[[^\[\]]*\])*)\]",
    re.ASCII,
)
_ENDING = re.compile(r"[^\]]*+\] workSpace=\S++ \S++(?: beta=(\S++))? [^\[]*+")
# Of a pointer only the last digit matters: its alignment below 16 bytes.
_HIGH_DIGITS = re.compile(r"=0[xX][0-9a-fA-F]*(?=[0-9a-fA-F])")
_EPILOGUES = ("DEFAULT", "BIAS", "RELU", "GELU", "RELU_BIAS", "GELU_BIAS")
_TF32 = "COMPUTE_32F_FAST_TF32"
_SCALES = {"SCALAR_32F": "tensor", "OUTER_VEC_32F": "row"}
_BIAS_TYPES = {"0": "fp32", "2": "fp16", "14": "bf16"}  # the log prints this cudaDataType's number
# The fields that we read, and those that cannot change a call that we take. Any other might.
_UNDERSTOOD = re.compile(
    r"type|rows|cols|ld|order|batchCount|stridedBatchOffset|(compute|scale)Type|trans[abc]"
    r"|pointerMode|epilogue(Aux\w+)?|bias(Pointer|DataType|BatchStride)|[ab]Scale(Pointer|Mode)"
    r"|fastAccumulationFlag|smCountTarget"
)
_REMEMBERED_CALLS = 300_000

_Fields = dict[str, str]


def recognises(line: str) -> bool:
    return "][cublasLt][" in line


def read(lines: Iterable[str]) -> Tally:
    """A call is parsed once. Its repeats, which are nearly all of a log, are only counted."""
    tally = Tally()
    # By 64-bit hash: the texts would not fit, and a collision has odds of a few in a billion.
    places: dict[int, int] = {}
    for line in lines:
        _, traced, rest = line.partition("[Trace][")
        if not traced:
            continue
        described, _, tail = rest.partition(" algo=[")
        if ending := _ENDING.fullmatch(tail):
            described, beta = _HIGH_DIGITS.sub("=", described), ending[1] or "0"
            key = hash((described, beta))
            if key not in places and (found := _LAYOUTS.fullmatch(described)):
                if len(places) == _REMEMBERED_CALLS:
                    places.clear()
                places[key] = tally.place(_call(found.groups(), beta))
            if key in places:
                tally.calls[places[key]] += 1
                continue
        if not re.match(r"\w*Matmul\]", rest):
            continue
        if line.endswith("\n"):
            raise InputError(
                "this call is cut short or mixed with another: delete the line, or give each "
                "process its own log with %i in CUBLASLT_LOG_FILE"
            )
        tally.add("cut short by the end of the log")
    return tally


def _call(parts: Sequence[str], beta: str) -> Call:
    *layouts, compute = (_fields(text) for text in (*parts[1::2], parts[-1]))
    try:
        # Of a beta the log tells only whether it is 0, which is all that changes the work.
        cells = _options(compute) | {"beta": "1" if beta == "?" else beta}
        cells |= _operands(parts[:-1:2], layouts, compute)
        if compute["computeType"] == _TF32 and values.dtype("dtype", cells["dtype"]) == FP32:
            cells["dtype"] = values.TF32
        call = call_from(cells)
    except Unsupported as reason:
        return str(reason)
    except KeyError as error:
        raise InputError(f"a descriptor has no {error}: is the log damaged?") from None
    other = next(filterfalse(_UNDERSTOOD.fullmatch, chain(compute, *layouts)), None)
    return f"setting {_name(other)}" if other and not isinstance(call, str) else call


def _operands(pointers: Sequence[str], layouts: list[_Fields], compute: _Fields) -> _Fields:
    """Their A, B, C and D under our names, with our letters for the rows and columns of each."""
    ours = {"b": "nk", "a": "km", "c": "nm", "out": "nm"}
    # The bias runs down their D's rows, so with a bias theirs is our transpose in either order.
    if layouts[3].get("order") == "ORDER_ROW" and "BIAS" not in compute.get("epilogue", ""):
        ours = {"a": "mk", "b": "kn", "c": "mn", "out": "mn"}
    cells: _Fields = {}
    for theirs, name, pointer, layout in zip("abcd", ours, pointers, layouts, strict=True):
        if layout.get("batchCount", "1") != "1":
            raise Unsupported("batched")
        if (order := layout.get("order", "ORDER_COL")) not in ("ORDER_COL", "ORDER_ROW"):
            raise Unsupported(f"layout {_name(order)}")
        axes = ours[name][::-1] if compute.get(f"trans{theirs}") in ("OP_T", "OP_C") else ours[name]
        for axis, size in zip(axes, (layout["rows"], layout["cols"]), strict=True):
            if name != "c" and cells.setdefault(axis, size) != size:
                raise InputError("the sizes of A, B and D do not agree: is the log damaged?")
        cells[f"{name}_order"] = axes if order == "ORDER_ROW" else axes[::-1]
        cells[f"{name}_dtype"], cells[f"{name}_pitch"] = layout["type"], layout["ld"]
        cells[f"{name}_offset"] = _offset(pointer)
        if theirs in "ab":
            cells[f"scale_{name}"] = _scale(compute, theirs)
    if any(cells[axis] == "0" for axis in "mnk"):
        raise Unsupported("empty")
    return cells | {"dtype": cells["a_dtype"]}


def _options(compute: _Fields) -> _Fields:
    if (kind := compute["computeType"]) not in ("COMPUTE_32F", "COMPUTE_32F_PEDANTIC", _TF32):
        raise Unsupported(f"compute type {_name(kind)}")
    epilogue = compute.get("epilogue", "DEFAULT").removeprefix("EPILOGUE_")
    if epilogue not in _EPILOGUES:
        raise Unsupported(f"epilogue {_name(epilogue)}")
    if "VECTOR" in compute.get("pointerMode", ""):
        raise Unsupported("a vector for alpha")
    bias_type = compute.get("biasDataType", "")
    if "BIAS" in epilogue and bias_type.isdigit() and bias_type not in _BIAS_TYPES:
        raise Unsupported(f"bias type {_name(bias_type)}")
    return {
        "epilogue": epilogue,
        "fast_accum": compute.get("fastAccumulationFlag", "0"),
        "bias_offset": _offset(compute.get("biasPointer", "0")),
        "bias_dtype": _BIAS_TYPES.get(bias_type, bias_type),
    }


def _scale(compute: _Fields, operand: str) -> str:
    if (mode := compute.get(f"{operand}ScaleMode", "SCALAR_32F")) not in _SCALES:
        raise Unsupported(f"scales {_name(mode)}")
    return _SCALES[mode] if f"{operand}ScalePointer" in compute else "none"


def _offset(last_digit: str) -> str:
    """The alignment and not the remainder, so that calls that run alike are merged."""
    if not re.fullmatch("[0-9a-fA-F]", last_digit):
        raise InputError("a pointer is not hexadecimal: is the log damaged?")
    remainder = int(last_digit, 16)
    return str(remainder & -remainder)


def _fields(text: str) -> _Fields:
    return {name: value for name, _, value in (word.partition("=") for word in text.split())}


def _name(text: str) -> str:
    return values.one_line(text[:40])
