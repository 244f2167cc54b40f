"""benchmarks/unseen.csv is what its script writes, and nothing was tuned or fitted on it."""

from collections import Counter

from harness.lab.tuning.bench import SUITE
from harness.storage.shapes import read_shapes
from tools import fit_cost_model, unseen_shapes


def shapes_in(path):
    return read_shapes(path, print).shapes


def sizes(problems):
    return {(problem.m, problem.n, problem.k) for problem in problems}


def test_the_file_is_what_the_script_writes():
    assert unseen_shapes.PATH.read_text() == unseen_shapes.text()


def test_the_layouts_are_even_and_the_groups_say_what_is_aligned():
    shapes = shapes_in(unseen_shapes.PATH)
    layouts = Counter((s.problem.a.is_column_major, s.problem.b.is_column_major) for s in shapes)
    assert list(layouts.values()) == [29] * 4
    assert Counter(shape.group for shape in shapes) == {"aligned": 100, "unaligned": 16}
    for shape in shapes:
        alignment = min(matrix.alignment for matrix in shape.problem.operands.values())
        assert (alignment >= 16) == (shape.group == "aligned"), shape


def test_no_shape_is_in_the_suite_or_among_the_cost_models():
    unseen = sizes(shape.problem for shape in shapes_in(unseen_shapes.PATH))
    assert len(unseen) == 116
    assert not unseen & sizes(shape.problem for shape in shapes_in(SUITE))
    assert not unseen & sizes(map(fit_cost_model.random_problem, range(1000)))
