"""PyTorch's TunableOp files: an operator and its column-major sizes on each line."""

import re
from collections.abc import Iterable
from functools import lru_cache

from harness.spec.errors import InputError
from harness.storage.shapes import table, values
from harness.storage.shapes.cells import call_from
from harness.storage.shapes.lines import Note
from harness.storage.shapes.shape_list import Call, Tally

REMEDY = "record it with PYTORCH_TUNABLEOP_ENABLED=1 and PYTORCH_TUNABLEOP_RECORD_UNTUNED=1"

_OPERATOR = re.compile(r"\b([a-z]{1,40})tunableop_(\S{1,100}?)_[nt]{2}\b")
_LIKE_A_ROW = re.compile(r"gemm[a-z ]{0,24}tunable ?op|\b[nt]{2}_\w")
_SIGNATURE = re.compile(r"\b[nt]{2}_\w{1,200}")
_VALIDATOR = re.compile(r"\W*validator\W+[a-z_]+_version")
_SIZES = re.compile(
    r"(?P<transa>[nt])(?P<transb>[nt])_(?P<n>\d+)_(?P<m>\d+)_(?P<k>\d+)"
    r"(?:_ld_(?P<b_pitch>\d+)_(?P<a_pitch>\d+)_(?P<out_pitch>\d+))?"
    r"(?:_rw_(?P<rowwise>[01]))?(?:_bias_(?P<bias>\w+))?"
)
_TYPE = re.compile(r"float[48]_[a-z0-9]+(?:_x2)?|[^_]+")


def recognises(line: str) -> bool:
    return bool(_OPERATOR.search(line.lower()) or _VALIDATOR.match(line.lower()))


def read(lines: Iterable[str], note: Note) -> Tally:
    tally = Tally()
    for line in lines:
        text = line.lower()
        if table.is_comment(text) or table.is_blank(text) or re.match(r"\W*validator", text):
            continue
        operators, signatures = _OPERATOR.findall(text), _SIGNATURE.findall(text)
        if len(operators) == len(signatures) == 1:
            tally.add(_call(*operators[0], signatures[0]))
        elif not (tally.calls or operators or _LIKE_A_ROW.search(text)):
            note(f"taken for a title: {values.quoted(line.strip())}")
        else:
            raise InputError(
                f"{values.quoted(line.strip())} is not a row such as "
                "GemmTunableOp_Half_TN,tn_768_512_768: mend it or delete it"
            )
    return tally


@lru_cache(maxsize=4096)
def _call(operator: str, types: str, sizes: str) -> Call:
    if operator not in ("gemm", "gemmandbias", "scaledgemm"):
        return "batched" if "batched" in operator else f"operator {operator}"
    if not (found := _SIZES.fullmatch(sizes)):
        raise InputError(f"{values.quoted(sizes)} is not sizes such as tn_768_512_768: mend it")
    cells = {name: text for name, text in found.groupdict().items() if text}
    if any(not cells[name].strip("0") for name in "mnk"):
        return "empty"
    cells["b_order"] = "nk" if cells["transa"] == "t" else "kn"
    cells["a_order"] = "km" if cells["transb"] == "t" else "mk"
    names = _TYPE.findall(types)
    cells["dtype"] = types
    if len(names) == 3:
        cells["b_dtype"], cells["dtype"], cells["out_dtype"] = names
    if cells.get("rowwise") == "1":
        cells["scale_a"] = cells["scale_b"] = "row"
    if cells.get("bias", "none") != "none":
        cells["bias_dtype"] = cells["bias"]
    if operator == "gemmandbias" or "bias_dtype" in cells:
        cells["epilogue"] = "bias"
    return call_from(cells)
