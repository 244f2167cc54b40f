"""Every command and flag."""

from argparse import ArgumentParser
from pathlib import Path

from harness.cli import values
from harness.spec.dtypes import DTYPES
from harness.spec.problem import EPILOGUES, GATED_EPILOGUES, OPS

_STAGE = "4, 04, tma, 04_tma, or the path of a stage's folder"
_DTYPES = tuple(DTYPES)
_EPILOGUES = (*EPILOGUES, *GATED_EPILOGUES)
_EPILOGUE = "default: bias for bias_add, and otherwise none"


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="python -m harness",
        description="Hopper GEMM kernels from naive to cuBLAS: check, time and profile them.",
        epilog="Exit status: 0 done; 1 a kernel is wrong, hung or did not compile; "
        "2 bad usage or input; 3 this machine cannot do it.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str) -> ArgumentParser:
        # No abbreviations: a flag added later would break the scripts that relied on one.
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(handler=handler)
        return sub

    _run(command("run", "measure.run", "check and time one stage"))
    _ladder(command("ladder", "measure.ladder", "check and time the stages against cuBLAS"))
    _profile(command("profile", "profile.profile", "Nsight Compute's counters, beside cuBLAS's"))
    _new(command("new", "start.new", "copy a stage to a folder of your own (no GPU)"))
    _diff(command("diff", "start.diff", "what one stage changes in another (no GPU)"))
    _check(command("check", "check.check", "why a stage is wrong, or hangs"))
    _trace(command("trace", "trace.trace", "why a stage is slow: a timeline of its warps"))
    _ablate(command("ablate", "ablate.ablate", "what each technique buys, and what fools a timer"))
    _build(command("build", "build.build", "compile only: registers, spills, notes (no GPU)"))
    _report(command("report", "report.report", "redraw a results file's tables and plots (no GPU)"))
    _bench(command("bench", "matmul.bench", "matmul against tuned cuBLASLt, shape by shape"))
    _tune(command("tune", "matmul.tune", "find and remember the fastest kernel for each shape"))
    _algos(command("algos", "matmul.algos", "cuBLASLt's candidates for one shape, timed"))
    _one_problem(command("explain", "matmul.explain", "what matmul would run, and why (no GPU)"))
    shapes = command("shapes", "shapes.shapes", "a shape list or log as CSV (no GPU)")
    shapes.add_argument("file", type=Path, metavar="FILE", help="table, cuBLASLt or TunableOp log")
    command("doctor", "doctor.doctor", "what is installed, what is wrong, and how to mend it")
    return parser


def _run(parser: ArgumentParser) -> None:
    parser.add_argument("what", choices=["stage"])
    parser.add_argument("stage", help=_STAGE)
    _one_problem(parser)
    _knobs(parser)
    _regime(parser)


def _ladder(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--sizes", type=values.size, nargs="+", metavar="N", help="default: 2048 4096 8192"
    )
    parser.add_argument(
        "--shapes", type=values.shape, nargs="+", metavar="MxNxK", help="MxN if memory-bound"
    )
    parser.add_argument("--stages", nargs="+", metavar="STAGE", help=f"each is {_STAGE}; or matmul")
    parser.add_argument(
        "--op", choices=OPS, help="which staircase; default: the first named stage's, or gemm"
    )
    parser.add_argument(
        "--dtype", choices=_DTYPES, nargs="+", help="default: fp16, and fp32 too if memory-bound"
    )
    parser.add_argument("--epilogue", choices=_EPILOGUES, nargs="+", help=_EPILOGUE)
    _regime(parser)
    _output(parser)


def _profile(parser: ArgumentParser) -> None:
    parser.add_argument("what", choices=["stage"])
    parser.add_argument("stages", nargs="+", metavar="stage", help=f"{_STAGE}; or all; or matmul")
    _one_problem(parser)
    _knobs(parser)
    _output(parser)


def _new(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="it must not exist, or be empty")
    origin = parser.add_mutually_exclusive_group(required=True)
    origin.add_argument("--from", dest="origin", metavar="STAGE", help=_STAGE)
    origin.add_argument("--exercise", metavar="N", help="a stage with one fault for you to find")


def _diff(parser: ArgumentParser) -> None:
    parser.add_argument("before", metavar="STAGE", help=_STAGE)
    parser.add_argument("after", metavar="STAGE", help=_STAGE)


def _check(parser: ArgumentParser) -> None:
    parser.add_argument("what", choices=["stage"])
    parser.add_argument("stage", help=_STAGE)
    _one_problem(parser, default="many awkward shapes")
    _knobs(parser)
    parser.add_argument("--sanitize", action="store_true", help="run compute-sanitizer too")
    _output(parser)


def _trace(parser: ArgumentParser) -> None:
    parser.add_argument("what", choices=["stage"])
    parser.add_argument("stage", help=f"{_STAGE}; or matmul")
    _one_problem(parser)
    _knobs(parser)
    _output(parser)


def _ablate(parser: ArgumentParser) -> None:
    parser.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help="default: all")
    _output(parser)


def _build(parser: ArgumentParser) -> None:
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"{_STAGE}; default: all")
    _dtype(parser)
    _knobs(parser)


def _report(parser: ArgumentParser) -> None:
    parser.add_argument("results", type=Path, metavar="RESULTS.json")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: beside the file")


def _bench(parser: ArgumentParser) -> None:
    _shape_list(parser)
    _regime(parser)
    _output(parser)


def _tune(parser: ArgumentParser) -> None:
    _shape_list(parser)
    parser.add_argument("--again", action="store_true", help="search even where there is an entry")
    _regime(parser)
    parser.add_argument(
        "--merge", type=Path, nargs="+", default=[], metavar="TABLE", help="take in other tables"
    )


def _algos(parser: ArgumentParser) -> None:
    _one_problem(parser)
    parser.add_argument("--sweep", action="store_true", help="try every id, and keep the winner")


def _shape_list(parser: ArgumentParser) -> None:
    parser.add_argument(
        "shapes", type=Path, nargs="?", metavar="SHAPES", help="a table or log; default: the suite"
    )


def _one_problem(parser: ArgumentParser, default: str = "4096") -> None:
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument(
        "--size", type=values.size, metavar="N", help=f"M = N = K; default: {default}"
    )
    extent.add_argument("--shape", type=values.shape, metavar="MxNxK")
    _dtype(parser)
    parser.add_argument("--fast-accum", action="store_true", help="fp8's faster, rougher sums")


def _dtype(parser: ArgumentParser) -> None:
    parser.add_argument("--dtype", choices=_DTYPES, help="default: fp16, or the stage's own")
    parser.add_argument("--epilogue", choices=_EPILOGUES, help=_EPILOGUE)


def _knobs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        dest="knobs",
        type=values.knob,
        nargs="+",
        action="extend",
        default=[],
        metavar="KNOB=V",
        help="override a KNOB of the kernel",
    )


def _regime(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--sustained", action="store_true", help="time at the power cap, not in bursts"
    )


def _output(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder in results/")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace an earlier run's files; needed in reports/",
    )
