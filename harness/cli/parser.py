"""Every command and flag."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

from harness.spec.dtypes import DTYPES
from harness.spec.problem import EPILOGUES, GATED_EPILOGUES, MAX_EXTENT, OPS
from harness.storage.regime import Regime
from harness.storage.shapes import groupings, quantisations

_Argument = Callable[[Any], object]  # adds itself to a command, or to a group of its arguments


def _size(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or not 1 <= int(text) <= MAX_EXTENT:
        raise ArgumentTypeError(f"{text!r} is not a size: give a whole number, 1 to {MAX_EXTENT}")
    return int(text)


def _shape(text: str) -> tuple[int, ...]:
    extents = re.split("[xX\N{MULTIPLICATION SIGN}]", text)
    if len(extents) not in (2, 3):
        raise ArgumentTypeError(f"{text!r} is not a shape: write MxNxK, such as 512x4096x1024")
    return tuple(map(_size, extents))


def _knob(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"([A-Za-z_]\w*)=(-?[0-9]{1,9})", text, re.ASCII)):
        raise ArgumentTypeError(f"{text!r} is not KNOB=NUMBER, such as BLOCK_N=128")
    return found[1], int(found[2])


def _one_of(*choices: _Argument, required: bool = False) -> _Argument:
    def add(parser: ArgumentParser) -> None:
        group = parser.add_mutually_exclusive_group(required=required)
        for choice in choices:
            choice(group)

    return add


_argument = partial(methodcaller, "add_argument")
_switch = partial(_argument, action="store_true")
_path = partial(_argument, type=Path)
_several = partial(_argument, nargs="+")
_epilogue = partial(
    _argument,
    "--epilogue",
    choices=(*EPILOGUES, *GATED_EPILOGUES),
    help="default: bias for bias_add, and otherwise none",
)

_NAMING = "4, 04, tma, 04_tma, or the path of a stage's folder"
_WORD = _argument("what", choices=["stage"])
_STAGE = (_WORD, _argument("stage", help=_NAMING))
_TYPES = (
    _argument("--dtype", choices=tuple(DTYPES), help="default: fp16, or the stage's own"),
    _epilogue(),
)
_KNOBS = _several(
    "--set",
    dest="knobs",
    type=_knob,
    action="extend",
    default=[],
    metavar="KNOB=V",
    help="override a KNOB of the kernel",
)
_form = partial(_argument, dest="form", action="store_const")
_regime = partial(_argument, dest="regime", action="store_const")
_REGIME = _one_of(
    _regime("--spaced", const=Regime.SPACED, help="time with another kernel after every call"),
    _regime("--sustained", const=Regime.SUSTAINED, help="time at the power cap, not in bursts"),
)
_EMULATE = _switch("--emulate", help="run on the CPU, at small sizes: no GPU, and no times")
_SHAPES = _path("shapes", nargs="?", metavar="SHAPES", help="a table or log; default: the suite")
_OUTPUT = (
    _path("--out", metavar="DIR", help="default: a new folder in results/"),
    _switch("--overwrite", help="replace an earlier run's files; needed in reports/"),
)


def _problem(default: str = "4096") -> list[_Argument]:
    size = _argument("--size", type=_size, metavar="N", help=f"M = N = K; default: {default}")
    extents = _one_of(size, _argument("--shape", type=_shape, metavar="MxNxK"))
    return [extents, *_TYPES, _switch("--fast-accum", help="fp8's faster, rougher sums")]


# Each command's `module.function`, whose name it has; its summary; and its arguments.
_COMMANDS: dict[tuple[str, str], list[_Argument]] = {
    ("measure.run", "check and time one stage"): [
        *_STAGE,
        *_problem(),
        _KNOBS,
        _REGIME,
        _EMULATE,
    ],
    ("measure.ladder", "check and time the stages against cuBLAS"): [
        _several("--sizes", type=_size, metavar="N", help="default: 2048 4096 8192"),
        _several("--shapes", type=_shape, metavar="MxNxK", help="MxN if memory-bound"),
        _several("--stages", metavar="STAGE", help=f"each is {_NAMING}; or matmul"),
        _argument(
            "--op",
            choices=(*OPS, "quantize"),
            help="which staircase; default: the first named stage's, or gemm",
        ),
        _several(
            "--dtype", choices=tuple(DTYPES), help="default: fp16, and fp32 too if memory-bound"
        ),
        _epilogue(nargs="+"),
        _REGIME,
        _EMULATE,
        *_OUTPUT,
    ],
    ("diagnose.profile", "why a stage is slow: its counters and its costs"): [
        _WORD,
        _several("stages", metavar="stage", help=f"{_NAMING}; or all; or matmul"),
        *_problem(),
        _KNOBS,
        _switch("--emulate", help="count wasted work on the CPU: no GPU, and nothing is timed"),
        *_OUTPUT,
    ],
    ("start.new", "copy a stage to a folder of your own (no GPU)"): [
        _path("folder", metavar="DIR", help="it must not exist, or be empty"),
        _one_of(
            _argument("--from", dest="origin", metavar="STAGE", help=_NAMING),
            _argument("--exercise", metavar="N", help="a stage with one fault for you to find"),
            required=True,
        ),
        _switch("--skeleton", help="leave its new idea as gaps to write: 02 to 08, or puzzles/N"),
        _several("--gaps", type=int, default=[], metavar="N", help="a skeleton with only these"),
    ],
    ("start.diff", "what one stage changes in another (no GPU)"): [
        _argument(side, metavar="STAGE", help=_NAMING) for side in ("before", "after")
    ],
    ("check.check", "why a stage is wrong, or hangs"): [
        *_STAGE,
        *_problem(default="many awkward shapes"),
        _KNOBS,
        _switch("--sanitize", help="run compute-sanitizer too"),
        _EMULATE,
        *_OUTPUT,
    ],
    ("diagnose.trace", "why a stage is slow: a timeline of its warps"): [
        _WORD,
        _argument("stage", help=f"{_NAMING}; or matmul"),
        *_problem(),
        _KNOBS,
        *_OUTPUT,
    ],
    ("measure.ablate", "what each technique buys, and what fools a timer"): [
        _argument("experiments", nargs="*", metavar="EXPERIMENT", help="default: all"),
        *_OUTPUT,
    ],
    ("build.build", "compile only: registers, spills, PTX, SASS (no GPU)"): [
        _argument("stages", nargs="*", metavar="STAGE", help=f"{_NAMING}; default: all"),
        *_TYPES,
        _KNOBS,
        _one_of(
            _form("--ptx", const="ptx", help="print one stage's PTX, under its source lines"),
            _form("--sass", const="sass", help="the same for its machine code"),
            _form("--standalone", const="standalone", help="print it as one file for nvcc"),
        ),
    ],
    ("stored.report", "redraw a results file's tables and plots (no GPU)"): [
        _path("results", metavar="RESULTS.json"),
        _path("--out", metavar="DIR", help="default: beside the file"),
    ],
    ("matmul.bench", "matmul against cuBLASLt or PyTorch, shape by shape"): [
        _SHAPES,
        _REGIME,
        *_OUTPUT,
    ],
    ("matmul.tune", "find and remember the fastest kernel for each shape"): [
        _SHAPES,
        _switch("--again", help="search even where there is an entry"),
        _REGIME,
        _several("--merge", type=Path, default=[], metavar="TABLE", help="take in other tables"),
    ],
    ("matmul.algos", "cuBLASLt's candidates for one shape, timed"): [
        *_problem(),
        _switch("--sweep", help="try every id, and keep the winner"),
    ],
    ("matmul.explain", "what matmul would run, and why (no GPU)"): [
        _path("shapes", nargs="?", metavar="SHAPES", help="a table or log, in place of the flags"),
        *_problem(),
        _argument("--grouping", choices=groupings.NAMES, help="as in a shape list"),
        _argument("--batch", metavar="N", help="the products of a batch, such as 8 or 2x4"),
        _argument("--experts", type=_size, metavar="N", help="or groups"),
        _argument("--top-k", type=_size, metavar="N", help="the experts of each token"),
        _argument("--quantisation", choices=quantisations.NAMES, help="as in a shape list"),
        _argument("--group-size", type=_size, metavar="N", help="of int4; default: 128"),
        _switch("--tf32", help="fp32 inputs, rounded for the tensor cores"),
    ],
    ("model.model", "a Hugging Face model's speed before and after accelerate"): [
        _several("names", metavar="NAME_OR_FOLDER", help="on the Hub, or a config or its folder"),
        _argument("--layers", type=_size, metavar="N", help="at most; default: as many as fit"),
        _argument("--batch", type=_size, metavar="N", help="default: by the kind of model"),
        _argument("--tokens", type=_size, metavar="N", help="of each sequence; the same"),
        _switch("--train", help="measure a training step, not inference"),
        _argument("--seconds", type=_size, default=5, metavar="N", help="to time each; default: 5"),
        _switch("--tiny", help="toy widths on the CPU: no GPU, and the times mean nothing"),
        *_OUTPUT,
    ],
    ("stored.shapes", "a shape list or log as CSV (no GPU)"): [
        _path("file", metavar="FILE", help="table, cuBLASLt or TunableOp log")
    ],
    ("doctor.doctor", "what is installed, what is wrong, and how to mend it"): [],
}


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="python -m harness",
        description="Hopper GEMM kernels from naive to cuBLAS: check, time and profile them.",
        epilog="Exit status: 0 done; 1 a kernel is wrong, hung or did not compile; "
        "2 bad usage or input; 3 this machine cannot do it.",
        allow_abbrev=False,  # a flag added later would break the scripts that relied on one
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for (handler, summary), arguments in _COMMANDS.items():
        name = handler.partition(".")[2]
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(handler=handler)
        for argument in arguments:
            argument(command)
    return parser
