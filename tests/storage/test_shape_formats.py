"""Block scales, 4-bit weights and tf32 in shape lists."""

from dataclasses import replace

import pytest
from test_shape_groupings import read, row  # noqa: F401 - a fixture

from harness.spec import SCALE_A, SCALE_B, B, BlockScales, Problem, RowGroups
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.experts import Experts
from harness.spec.aspects.int4_weights import Int4Weights
from harness.spec.aspects.packed_weights import MXFP4_PACKING, PackedWeights, Packing
from harness.spec.dtypes import FP32
from harness.spec.errors import InputError
from harness.spec.formats import Numerics
from harness.spec.matrix import Matrix
from harness.storage.shapes import Shape, ShapeList, layout_note, shapes_csv
from harness.storage.shapes.shape_list import why_not_listed

# ruff: noqa: F811
MXFP4, SHAPE = PackedWeights(MXFP4_PACKING), (70, 200, 272)


def product(dtype, *aspects, epilogue="none"):
    return Problem.dense("gemm", SHAPE, dtype, epilogue).with_aspects(*aspects)


def typed(cells):
    return row(cells).replace("16,24,32", "70,200,272")


SCALED, LAYER = product("e4m3", BlockScales()), "grouping=moe,experts=4,top_k=2"
ROWS = {
    "dtype=TF32": product("fp32").replace(numerics=Numerics(tf32=True)),
    "dtype=fp8,quantisation=fp8_block,scale_a=1x128,scale_b=128x128": SCALED,
    "dtype=bf16,Quantization=block-scaled": product("bf16", BlockScales()),
    "dtype=e4m3,quantisation=fp8_block,scale_b=1x128,scale_a_strides=3 1": SCALED.with_operands(
        {SCALE_A: Matrix.dense(70, 3, FP32), SCALE_B: Matrix.dense(200, 3, FP32)}
    ),
    "dtype=e4m3,quantisation=fp8_block,batch=3,grouping=batched": product(
        "e4m3", Batch((3,)), BlockScales()
    ),
    f"quantisation=fp8_block,{LAYER}": product(
        "fp16", Experts(4, 2), BlockScales(), epilogue="silu"
    ),
    "quantisation=int4,group_size=32,zeros=yes,epilogue=bias": product(
        "fp16", PackedWeights(Packing(group=32, has_zeros=True)), epilogue="bias"
    ),
    "quantisation=int4,grouping=along_m,experts=4": product("fp16", RowGroups(4), PackedWeights()),
    f"quantisation=MXFP4,group_size=32,{LAYER}": product(
        "fp16", Experts(4, 2), MXFP4, epilogue="silu"
    ),
    "quantisation=none,group_size=0,zeros=no": product("fp16"),
}


@pytest.mark.parametrize("cells", ROWS)
def test_a_typed_row(read, cells):
    assert read(typed(cells)).shapes == [Shape(ROWS[cells])]


@pytest.mark.parametrize(
    "cells",
    [
        *ROWS,
        "quantisation=int4,scale_dtype=fp32,reordered=1,weight_transposed=1,b_offset=128",
        f"quantisation=fp8_block,scale_down=1x128,scale_b_strides=1 4,{LAYER}",
    ],
)
def test_it_reads_back_from_its_columns_and_from_its_summary(read, cells):
    listed = read(typed(cells))
    problem, written = listed.shapes[0].problem, shapes_csv(listed)
    assert read(written) == listed
    assert written.endswith(",2\n") == bool(problem.aspects or problem.numerics.tf32)
    kind = ",".join(written.splitlines()[1].split(",")[:5])
    assert read(f'm,n,k,dtype,epilogue,layout\n{kind},"{layout_note(problem) or ""}"\n') == listed


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("quantisation=nf4", "use fp8_block, int4, mxfp4 or none"),
        ("quantisation=,group_size=64", "but quantisation is empty"),
        ("group_size=64", "may change the problem"),
        ("format=mxfp4", "may change the problem"),
        ("quantisation=int4,desc_act=true", "may change the problem"),
        ("quantisation=int4,group_size=48", "use 32 or 64 or 128"),
        ("quantisation=int4,dtype=e4m3", "use fp16 or bf16"),
        ("quantisation=int4,b_order=kn", "leave b_order empty"),
        ("quantisation=int4,b_offset=8", "lies on 16 bytes"),
        ("quantisation=int4,scale_b=row", "but quantisation is int4"),
        ("quantisation=mxfp4,zeros=true", "but quantisation is mxfp4"),
        ("quantisation=fp8_block,b_dtype=bf16", "e4m3 or e5m2"),
        ("quantisation=fp8_block,scale_b=row", "use 128x128 or 1x128"),
        ("quantisation=fp8_block,scale_down=1x128", "use none"),
        ("quantisation=fp8_block,dtype=e4m3,fast_accum=1", "but quantisation is fp8_block"),
        (f"quantisation=fp8_block,dtype=e4m3,{LAYER}", "use fp16 or bf16"),
        ("dtype=e4m3,scale_b=128x128", "set quantisation to fp8_block"),
        ("dtype=fp32,b_dtype=tf32", "give it as the dtype"),
    ],
)
def test_a_cell_that_cannot_be_followed_is_refused(read, cells, message):
    with pytest.raises(InputError, match=message):
        read(typed(cells))


def test_what_no_function_runs_is_skipped(read):
    assert read(typed("quantisation=int4,epilogue=swiglu")).skipped
    assert read(typed(f"dtype=tf32,{LAYER}")).skipped
    assert why_not_listed(product("fp16", Int4Weights())) == "a product with int4 weights"


def test_a_weight_with_one_scale_reads_back(read):
    problem = SCALED.with_operands({SCALE_B: replace(SCALED.operands[SCALE_B], row_stride=0)})
    problem = problem.with_operands({B: problem.b.aligned_copy()})
    assert read(shapes_csv(listed := ShapeList([Shape(problem)]))) == listed
