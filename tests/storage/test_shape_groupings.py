"""Batches, groups and expert layers in shape lists, and in the tuning table's ranges."""

import random
from collections import Counter
from pathlib import Path

import pytest

from harness.spec import Problem, RowGroups
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.experts import ExpertGradients, Experts
from harness.spec.aspects.int4_weights import Int4Weights
from harness.spec.dtypes import BF16, INT64
from harness.spec.errors import InputError
from harness.spec.matrix import Axis, Matrix
from harness.spec.operands import Operand
from harness.storage.shapes import Shape, ShapeList, layout_note, read_shapes, shapes_csv
from harness.storage.shapes.shape_list import Tally
from harness.storage.tuning_table import range_of

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def read(tmp_path):
    def read(text, notes=None):
        (tmp_path / "shapes").write_text(text)
        return read_shapes(tmp_path / "shapes", ([] if notes is None else notes).append)

    return read


def row(cells):
    titles, texts = zip(*(cell.split("=") for cell in cells.split(",")), strict=True)
    return f"m,n,k,{','.join(titles)}\n16,24,32,{','.join(texts)}\n"


def product(aspect, epilogue="none", shape=(16, 24, 32), dtype="fp16"):
    return Problem.dense("gemm", shape, dtype, epilogue).with_aspects(aspect)


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        ("grouping=batched,batch=8,experts=0,top_k=1", product(Batch((8,)))),
        ("Grouping=BMM,batch=2 x 3,epilogue=bias", product(Batch((2, 3)), "bias")),
        ("grouping=along_m,batch=1,experts=8,top_k=2", product(RowGroups(8, top_k=2))),
        ("grouping=along K,batch=8", product(DepthGroups(8))),
        ("grouping=moe,num_experts=8,TopK=2", product(Experts(8, 2), "silu")),
        ("grouping=MoE,experts=8,top_k=2,epilogue=geglu", product(Experts(8, 2), "gelu")),
        ("grouping=moe,experts=8,top_k=2,bias=yes", product(Experts(8, 2), "bias_silu")),
        (
            "grouping=moe,experts=8,top_k=2,epilogue=bias_gpt_oss,interleaved=true",
            product(Experts(8, 2, alternates=True), "bias").replace(limit=7.0),
        ),
        ("grouping=,batch=1,experts=0,top_k=,interleaved=no", Problem.gemm(16, 24, 32)),
    ],
    ids=str,
)
def test_a_typed_row(read, cells, problem):
    assert read(row(cells)).shapes == [Shape(problem)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("grouping=batchd,batch=8", "grouping is 'batchd': use batched, along_m"),
        ("grouping=batched", "batch is missing"),
        ("grouping=batched,batch=2x0", "batch is '0'"),
        ("grouping=batched,batch=8,top_k=2", "top_k is '2', but grouping is batched"),
        ("grouping=batched,batch=2x3,a_batch_strides=0", "give 2, one for each axis"),
        ("grouping=batched,batch=8,down_order=nk", "nothing for down_order"),
        ("grouping=batched,batch=8,out_batch_strides=shared", "an output of its own"),
        ("grouping=along_m,experts=8,a_batch_strides=0", "nothing for a_batch_strides"),
        ("grouping=along_m,experts=8,top_k=9", "top_k is '9'"),
        ("grouping=along_m,experts=8,interleaved=true", "but grouping is along_m"),
        ("grouping=along_m,experts=8,quant=int4", "may change the problem"),
        ("grouping=moe,experts=8", "top_k is missing"),
        ("grouping=moe,batch=4,experts=8,top_k=2", "batch and experts differ"),
        ("grouping=moe,experts=8,top_k=2,limit=7", "limit belongs to the epilogue gpt_oss"),
        ("grouping=moe,experts=8,top_k=2,expert_ids_dtype=fp32", "use int32 or int64"),
        ("grouping=moe,experts=8,top_k=2,shared_experts=2", "may change the problem"),
        ("grouping=,experts=8", "experts is '8', but grouping is empty"),
        ("grouping=,a_batch_strides=shared", "nothing for a_batch_strides"),
        ("experts=8", "add a grouping column"),
        ("epilogue=gpt_oss", "set grouping to moe"),
    ],
)
def test_a_wrong_row_gets_its_line_and_cause(read, cells, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read(row(cells))


def test_a_list_with_no_grouping_column_reads_as_format_1_did(read):
    notes = []
    found = read("m,n,k,batch,limit\n1,2,3,8,\n1,2,3,9,\n1,2,3,1,100\n", notes)
    assert found == ShapeList([Shape(Problem.gemm(1, 2, 3))], {"batched": 2})
    assert "'limit'" in notes[0] and ["grouping" in note for note in notes] == [False, True]


def test_only_a_grouped_row_needs_format_2():
    shapes = [Shape(Problem.gemm(1, 2, 3)), Shape(product(Batch((2,))))]
    assert [line[-1] for line in shapes_csv(ShapeList(shapes)).splitlines()[1:]] == ["1", "2"]


def test_what_no_row_can_describe_is_counted_and_never_written_as_something_else():
    for problem in (product(ExpertGradients(4, 2)), product(Int4Weights())):
        (tally := Tally()).add(problem, 3)
        assert tally.shape_list() == ShapeList([], {f"a product {problem.aspects[0]}": 3})
        with pytest.raises(InputError, match="cannot describe"):
            shapes_csv(ShapeList([Shape(problem)]))


def random_problem(rng):
    def varied(matrix):
        rows, cols, pad = matrix.rows, matrix.cols, rng.choice([0, 0, 3])
        strides = rng.choice([(cols + pad, 1), (1, rows + pad), (-2 * cols, 2)])
        one = Matrix.strided(rows, cols, matrix.dtype, *strides, rng.choice([0, 8]))
        axes = [Axis(size, rng.choice([0, 8, stride, -999])) for size, stride in matrix.batch]
        return rng.choice([matrix, matrix, one, one.along(*axes), one.along(*matrix.batch)])

    count, top_k = rng.choice([(1, 1), (8, 1), (8, 2)])
    layer = Experts(count, top_k, alternates=rng.random() < 0.5)
    ragged = RowGroups(count, top_k=top_k), DepthGroups(count, top_k=top_k)
    aspect = rng.choice([Batch((count,)), Batch((3, 1, count)), *ragged, layer, layer])
    shape = [rng.choice([1, 2, 65]) for _ in range(3)]
    problem = product(aspect, rng.choice(["none", "silu", "bias", "bias_gelu"]), shape, "bf16")
    if aspect is layer and rng.random() < 0.5:
        changed = {
            Operand.EXPERT_IDS: Matrix.dense(shape[0], top_k, INT64),
            Operand.EXPERT_WEIGHTS: Matrix.dense(shape[0], top_k, BF16),
            Operand.DOWN_BIAS: rng.choice([None, Matrix.dense(1, shape[2], BF16).stacked(count)]),
        }
        limit = rng.choice([7.0, 0.5])
        problem = problem.with_operands(changed).replace(activation=None, limit=limit)
    changed = problem.with_operands({o: varied(m) for o, m in problem.operands.items()})
    return changed if changed.d.batch else changed.replace(d=problem.d)


def test_the_csv_and_the_layout_note_read_back(read):
    rng = random.Random(0)
    shapes = [Shape(random_problem(rng), 1, str(i)) for i in range(400)]
    assert read(shapes_csv(ShapeList(shapes))).shapes == shapes
    rows = [
        f'{s.problem.shape},bf16,{s.problem.epilogue},"{layout_note(s.problem)}",{s.group}\n'
        for s in shapes
    ]
    assert read("shape,dtype,epilogue,layout,group\n" + "".join(rows)).shapes == shapes


def test_the_lists_of_models_read_whole():
    suite, others = (read_shapes(BENCHMARKS / f"{x}.csv") for x in ("model_suite", "other_models"))
    assert not suite.skipped and not others.skipped
    sizes = Counter(shape.group for shape in suite.shapes).values()
    assert list(sizes) == [6, 5, 5, 2, 4, 4, 4, 5, 2, 2, 3, 2, 3]


@pytest.mark.parametrize("aspect", [Batch((2, 3)), RowGroups(8), Experts(8, 2), DepthGroups(8)])
def test_a_tuned_range_covers_nearby_numbers_of_tokens_and_nothing_else(aspect):
    def at(tokens, width=256, aspect=aspect):
        shape = (width, 64, tokens) if isinstance(aspect, DepthGroups) else (tokens, 64, width)
        return range_of(product(aspect, "bias", shape).key)

    assert at(1000) == at(1016)
    assert len({at(1000), at(1032), at(1000, 248), at(1000, aspect=RowGroups(9))}) == 4
