"""cuBLASLt logs and TunableOp files. The samples are real, and each pair records one run."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

from harness.spec.errors import InputError
from harness.spec.problem import Problem
from harness.storage.shapes import Shape, layout_note, lines, read_shapes

LOG = Path(__file__).parents[1] / "data" / "cublaslt.log"
TUNABLEOP = LOG.with_name("tunableop_untuned0.csv")
CALLS = LOG.read_text().splitlines(keepends=True)
BIAS, HEAD, FP8 = CALLS[0], CALLS[4], CALLS[-1]
VARIED_LOG = LOG.with_name("cublaslt-with-beta.log")
VARIED_TUNABLEOP = LOG.with_name("tunableop-other-types.csv")
VARIED = VARIED_LOG.read_text().splitlines(keepends=True)
FP8_BIAS = VARIED[10]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "log").write_text(text)
        return read_shapes(tmp_path / "log")

    return read


def test_the_two_formats_agree():
    log, tunable = read_shapes(LOG), read_shapes(TUNABLEOP)
    assert [s.problem for s in log.shapes[:-1]] == [s.problem for s in tunable.shapes]
    assert log.skipped == tunable.skipped == {"batched": 1}
    assert sum(shape.calls for shape in log.shapes) == len(CALLS) - 1
    assert Shape(Problem.gemm(8, 14336, 4096, "bf16"), 2) in log.shapes
    assert log.shapes[-1] == Shape(Problem.gemm(32, 256, 512, "e4m3"))
    assert str(log.shapes[0].problem) == "512x2304x768 fp16 bias"
    assert layout_note(log.shapes[5].problem) == "A [K,M], B [K,N]"


def test_a_log_with_betas_and_other_types():
    found = read_shapes(VARIED_LOG)
    assert [(str(s.problem), layout_note(s.problem), s.calls) for s in found.shapes] == [
        ("24x72x256 bf16 bias", None, 1),
        ("32x80x256 bf16", "B [K,N], beta 1", 1),
        ("40x88x256 bf16", "A [K,M], B [K,N]", 1),
        ("48x96x256 bf16", "A pitch 320, B pitch 384", 1),
        ("1x104x256 bf16", None, 1),
        ("56x1x256 bf16", None, 1),
        ("64x112x1 bf16", None, 1),
        ("72x120x256 bf16 bias_gelu", "B [K,N]", 1),
        ("80x128x256 bf16", "B [K,N], D fp32", 1),
        ("96x144x256 e4m3", "fast_accum", 1),
        ("112x160x256 e5m2 bias", "B e4m3", 1),
        ("128x176x256 e4m3", "per-row scales", 1),
        ("24x832x200 fp16", None, 1),
        ("8x832x208 fp16", None, 3),
        ("8x208x832 fp16", "B [K,N]", 3),
        ("24x200x832 fp16", "B [K,N]", 1),
        ("832x208x8 fp16", "A [K,M], B [K,N], beta 1", 1),
        ("832x208x16 fp16", "A [K,M], B [K,N], beta 1", 1),
        ("832x200x24 fp16", "A [K,M], B [K,N], beta 1", 1),
    ]
    reasons = ["scales BLK128x128_32F", "batched", "dtype c32f"]
    reasons += ["compute type COMPUTE_32I", "compute type COMPUTE_64F"]
    assert found.skipped == dict.fromkeys(reasons, 1)


def test_a_tunableop_file_with_other_types():
    found = read_shapes(VARIED_TUNABLEOP)
    logged = [shape.problem for shape in read_shapes(VARIED_LOG).shapes[:8]]
    recordable = [replace(problem, c=None, beta=0, activation=None) for problem in logged]
    assert [shape.problem for shape in found.shapes] == recordable
    assert found.skipped == {"batched": 1, "dtype complexfloat": 1, "dtype double": 1}


@pytest.mark.parametrize("name", ["unknown", "c10::complex<double>", "Float8_e4m3fnuz"])
def test_every_other_type_that_pytorch_names_is_counted(read, name):
    assert sum(read(VARIED_TUNABLEOP.read_text().replace("double", name)).skipped.values()) == 3


def test_a_damaged_first_row_is_no_title(read):
    with pytest.raises(InputError, match="line 1: "):
        read("Gemm Tunable Op Half TN,tn 8 8 8\n" + TUNABLEOP.read_text())


def test_a_line_above_tunableop_rows_is_named(tmp_path):
    (tmp_path / "log").write_text("16x6144x4096\n" + TUNABLEOP.read_text())
    notes = []
    assert read_shapes(tmp_path / "log", notes.append) == read_shapes(TUNABLEOP)
    assert notes == ["line 1: taken for a title: '16x6144x4096'"]


@pytest.mark.parametrize(
    ("line", "old", "new", "note"),
    [
        (HEAD, "ld=50257", "ld=50304", "D pitch 50304"),
        (HEAD, "A=0X7FF09C000000", "A=0X7FF09C000016", "B offset 2"),
        (BIAS, "65400600", "65400608", "B [K,N], bias offset 8"),
        (FP8_BIAS, "biasDataType=14", "biasDataType=0", "B e4m3, bias fp32"),
        (FP8_BIAS, "biasDataType=14", "biasDataType=2", "B e4m3, bias fp16"),
        (VARIED[1], "beta=? ", "beta=0 ", "B [K,N]"),
        (FP8, "OP_T", "OP_T aScaleMode=OUTER_VEC_32F", "per-row scale_b"),
        (FP8, "R_16BF", "R_32F", "D fp32"),
    ],
    ids=lambda value: value[:20],
)
def test_a_call_keeps_its_layout(read, line, old, new, note):
    assert layout_note(read(line + line.replace(old, new)).shapes[1].problem) == note


def test_a_row_major_call_is_not_swapped(read):
    line = CALLS[6].replace("ld=50257]", "ld=512]").replace("cols=512 ld=768", "cols=512 ld=512")
    line = line.replace("ld=768]", "ld=50257]").replace("ld=", "order=ORDER_ROW ld=")
    (shape,) = read(line).shapes
    assert (shape.problem.shape, layout_note(shape.problem)) == ("768x512x50257", "B [K,N]")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("COMPUTE_32F", "COMPUTE_32F_FAST_16F", "compute type COMPUTE_32F_FAST_16F"),
        ("EPILOGUE_BIAS", "EPILOGUE_GELU_AUX_BIAS", "epilogue GELU_AUX_BIAS"),
        ("cols=512", "cols=0", "empty"),
        ("biasPointer", "biasDataType=10 biasPointer", "bias type 10"),
        ("biasPointer", "amaxDPointer=0x7f00 biasPointer", "setting amaxDPointer"),
        ("biasPointer", "dScalePointer=0x7f00 biasPointer", "setting dScalePointer"),
        ("biasPointer", "fillMode=MODE_UPPER biasPointer", "setting fillMode"),
        ("ld=768]", "ld=768 batchMode=POINTER_ARRAY]", "setting batchMode"),
    ],
)
def test_calls_that_we_do_not_handle_are_counted(read, old, new, reason):
    assert read(BIAS.replace(old, new) * 3).skipped == {reason: 3}


def test_other_lines_are_passed_over(read):
    api = "[2025-01-01 00:00:00][cublasLt][1][Api][cublasLtMatmul] A=0X10 Adesc=0X20\n"
    found = read(f"loading 3 shards\n{api}{BIAS}loss 1.5\n{BIAS}{HEAD[:200]}")
    assert [shape.calls for shape in found.shapes] == [2]
    assert found.skipped == {"cut short by the end of the log": 1}
    with pytest.raises(InputError, match="CUBLASLT_LOG_LEVEL=2"):
        read(api)


@pytest.mark.parametrize(
    "line",
    [
        *(HEAD[:cut] + BIAS for cut in (200, 380, 450, len(HEAD) - 1)),
        HEAD[:200] + "\n",
        HEAD.replace("cols=50257", "cols=7"),
        HEAD.replace("50257", "9" * 12),
    ],
    ids=range(7),
)
def test_a_damaged_call_gets_its_line(read, line):
    with pytest.raises(InputError, match="line 2: "):
        read(BIAS + line + BIAS)


def test_a_log_streams_with_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_PROGRESS_STEP", 2_000_000)
    (tmp_path / "log").write_text("".join(CALLS) * 200)
    messages = []
    tracemalloc.start()
    try:
        assert read_shapes(tmp_path / "log", messages.append).skipped == {"batched": 200}
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert messages == ["read 2 of 4 MB", "read 4 of 4 MB"]


def test_tuned_older_and_scaled_tunableop_rows(read):
    found = read(
        "Validator,PT_VERSION,2.5.0\n"
        "GemmTunableOp_BFloat16_TN,tn_6144_16_4096,Default,0.02\n"
        "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_Half_TN,"
        "tn_64_32_128_ld_128_256_64_rw_1_bias_Half\n"
        "GemmTunableOp_tf32_NN,nn_8_8_8\n"
    )
    plain, scaled, tf32 = (shape.problem for shape in found.shapes)
    assert plain == Problem.gemm(16, 6144, 4096, "bf16")
    assert str(scaled) == "32x64x128 e5m2 bias"
    assert layout_note(scaled) == "A pitch 256, B e4m3, D fp16, per-row scales"
    assert str(tf32) == "8x8x8 tf32"


def test_tf32_is_read_only_of_fp32_inputs(read):
    line = BIAS.replace("COMPUTE_32F", "COMPUTE_32F_FAST_TF32")
    shapes = read(line + line.replace("R_16F", "R_32F")).shapes
    assert [shape.problem.numerics.tf32 for shape in shapes] == [False, True]


@pytest.mark.parametrize("row", ["GemmTunableOp_Half_TN,tn_8_8", "GemmTunableOp_Ha", "8,8,8"])
def test_a_damaged_tunableop_row_gets_its_line(read, row):
    with pytest.raises(InputError, match="line 2: "):
        read(f"GemmTunableOp_Half_TN,tn_8_8_8\n{row}\n")
