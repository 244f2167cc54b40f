"""Numbers and names, as people and programs spell them."""

import re
from collections.abc import Collection
from decimal import Decimal

from harness.spec.dtypes import BF16, DTYPES, E4M3, E5M2, FP16, FP32, DType
from harness.spec.epilogue.activate import ACTIVATIONS
from harness.spec.errors import InputError, Unsupported
from harness.spec.problem import EPILOGUES, GATED_EPILOGUES

_SPELLINGS = {
    FP16: "fp16 f16 half float16 r16f",
    BF16: "bf16 bfloat16 bfloat r16bf",
    FP32: "fp32 f32 float float32 single r32f",
    E4M3: "e4m3 e4m3fn fp8 fp8e4m3 fp8e4m3fn f8e4m3 f8e4m3fn float8e4m3 float8e4m3fn r8fe4m3",
    E5M2: "e5m2 fp8e5m2 f8e5m2 float8e5m2 r8fe5m2",
}
_DTYPES = {name: dtype for dtype, names in _SPELLINGS.items() for name in names.split()}
_OTHER_DTYPE = re.compile(
    r"(u?int|[ius])(4|8|16|32|64)|(fp?|float)64|double|unknown|c?complex.{0,16}|c(32|64|128)"
    r"|(nv|mx)?fp[46].{0,8}|mxfp8|float[48]e\dm\d.{0,6}|e\dm\d(fnuz)?|[rc]\d{1,2}[fiub].{0,8}"
)
EPILOGUE_SPELLINGS = {name.replace("_", ""): name for name in (*EPILOGUES, *GATED_EPILOGUES)}
EPILOGUE_SPELLINGS |= {"default": "none", "identity": "none", "swish": "silu"}
EPILOGUE_SPELLINGS |= {f"{name}bias".replace("_", ""): f"bias_{name}" for name in ACTIVATIONS}
EPILOGUE_SPELLINGS |= {"swiglu": "gated_silu", "geglu": "gated_gelu", "reglu": "gated_relu"}
GPT_OSS = "gpt_oss"  # an expert layer's clamped gate
EPILOGUE_SPELLINGS |= {name.replace("_", ""): name for name in (GPT_OSS, f"bias_{GPT_OSS}")}
TF32 = "tf32"  # as a row's dtype: fp32, with that precision allowed
_TRUE = ("1", "1.0", "true", "yes", "y", "on")
FALSE = ("0", "0.0", "false", "no", "n", "off")
_JOINERS = "\u200c\u200d"  # part of the spelling in several scripts
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([,.'\u2019_\s])[0-9]{3}(\1[0-9]{3})*(?!\1)([.,]0+)?")
_DECIMAL = re.compile(r"(0|[1-9][0-9]{0,30})(?:[.,]([0-9]{1,30}))?(?:[eE]\+?([0-9]{1,2}))?")


def quoted(text: str) -> str:
    """Short, and with nothing that a terminal would obey."""
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def squeezed(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def whole(name: str, text: str, low: int, high: int) -> int:
    number, value = ungrouped(name, text), None
    if found := _DECIMAL.fullmatch(number):
        if found[2] and int(found[3] or 0) > len(found[2]):
            raise InputError(f"{name} is {quoted(text)}, which may be rounded: write every digit")
        value = Decimal(number.replace(",", "."))
    if value is None or value != int(value) or not low <= value <= high:
        raise InputError(f"{name} is {quoted(text)}: give a whole number from {low} to {high:,}")
    return int(value)


def ungrouped(name: str, text: str, decimal_comma: bool = False) -> str:
    """`decimal_comma` is for files from where `4.096` is four thousand, and `4,000` may be 4."""
    text = text.removeprefix("'").removeprefix("+")
    if not (grouped := _THOUSANDS.fullmatch(text)):
        return text
    digits = re.sub(r"\D", "", text.removesuffix(grouped[3] or ""))
    doubtful = text.endswith((",000", ".000")) if decimal_comma else grouped[1] == "."
    if doubtful and not (grouped[2] or grouped[3]):
        raise InputError(f"{name} is {text!r}, which is ambiguous: write {digits} or {text[:-4]}")
    return digits


def real(name: str, text: str) -> float:
    try:
        value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = float("nan")
    if not abs(value) < 3.4e38:
        raise InputError(f"{name} is {quoted(text)}: give a number that fits fp32, such as 0.5")
    return value


def flag(name: str, text: str) -> bool:
    if text.lower() not in (*_TRUE, *FALSE):
        raise InputError(f"{name} is {quoted(text)}: write true or false")
    return text.lower() in _TRUE


def choice(name: str, text: str, choices: Collection[str]) -> str:
    if squeezed(text) not in choices:
        raise InputError(f"{name} is {quoted(text)}: use {' or '.join(choices)}")
    return squeezed(text)


def is_tf32(text: str) -> bool:
    return squeezed(text) in (TF32, "tfloat32")


def dtype(name: str, text: str) -> DType:
    """Raises Unsupported for a real type that we do not handle, and InputError for a slip."""
    spelling = re.sub("^(torch|c10|numpy|np|jnp|tf(?!32|loat)|tl|cuda|nv(?=b))", "", squeezed(text))
    if spelling in _DTYPES:
        return _DTYPES[spelling]
    if is_tf32(spelling) and name != "dtype":
        raise InputError(f"{name} is tf32, which is the whole product's: give it as the dtype")
    if is_tf32(spelling):
        return FP32
    if _OTHER_DTYPE.fullmatch(spelling):
        raise Unsupported(f"dtype {spelling}")
    raise InputError(f"{name} is {quoted(text)}: use one of {', '.join(DTYPES)}")


def epilogue(text: str) -> str:
    if squeezed(text) not in EPILOGUE_SPELLINGS:
        names = ", ".join((*EPILOGUES, *GATED_EPILOGUES, GPT_OSS, f"bias_{GPT_OSS}"))
        raise InputError(f"epilogue is {quoted(text)}: use one of {names}")
    return EPILOGUE_SPELLINGS[squeezed(text)]


def one_line(text: str) -> str:
    """Without colour codes, and with nothing else that a terminal would obey."""
    words = re.sub(r"\x1b\[[0-9;]*m", "", text).split()
    return "".join(c if c.isprintable() or c in _JOINERS else "?" for c in " ".join(words))
