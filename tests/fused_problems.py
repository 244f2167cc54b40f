"""Small, ragged problems for each way in which a fused epilogue or a shared input is computed."""

from harness.kernels.persistent.family import Persistent
from harness.kernels.shared_input.family import SharedPersistent, SharedSkinny
from harness.kernels.skinny.family import Skinny
from harness.spec import Problem
from harness.spec.aspects.shared_input import SharedInput
from harness.spec.dtypes import BF16
from harness.spec.matrix import Matrix


def dense(rows, cols):
    return Matrix.dense(rows, cols, BF16)


def product(shape, epilogue="none"):
    return Problem.dense("gemm", shape, "bf16", epilogue)


def with_residual(shape):
    return product(shape, "bias").replace(c=Matrix(*shape[:2], BF16, shape[1] + 8), beta=0.5)


def saving(shape, epilogue):
    problem = product(shape, epilogue)
    return problem.replace(preactivation=dense(problem.m, problem.weights * problem.n))


def gradient(shape, activation, is_gated):
    m, n, k = shape
    sums = Matrix(m, n, BF16, 2 * n)
    problem = product(shape).replace(b=dense(k, n).T, sums=sums, forward_activation=activation)
    return problem.replace(up_sums=sums, grad_up=problem.d) if is_gated else problem


def shared(m, widths, k, epilogue="none"):
    first, *others = (product((m, n, k), epilogue) for n in widths)
    return first.replace(grouping=SharedInput(*(x for p in others for x in (p.b, p.d, p.bias))))


WIDE, SWAPPED = Persistent(128, 256, 2), Persistent(128, 104, 2, swapped=1)
CASES = {
    "residual, held": (with_residual((520, 264, 72)), WIDE),
    "residual, swapped": (with_residual((330, 136, 72)), SWAPPED),
    "residual, one subtile ahead": (with_residual((13, 200, 264)), Skinny(16, 136, 1, 2)),
    "residual, unaligned": (with_residual((13, 70, 72)), Skinny(16, 32, 1)),
    "saved sums": (saving((130, 136, 72), "bias_gelu_erf"), Persistent(128, 128, 2)),
    "gate's gradient": (gradient((130, 264, 72), "silu", True), WIDE),
    "gate's gradient, split-K": (
        gradient((70, 72, 1032), "gelu", True),
        Persistent(64, 64, 1, schedule=1),
    ),
    "GELU's gradient": (gradient((330, 136, 72), "gelu_erf", False), SWAPPED),
    "ReLU's gradient": (gradient((13, 72, 72), "relu", False), Skinny(16, 64, 1)),
    "three weights": (shared(200, (136, 40, 72), 72, "bias"), SharedPersistent(64, 64, 1)),
    "three weights, split": (shared(5, (72, 24, 40), 264), SharedSkinny(16, 32, 1, 2)),
    "two weights": (shared(21, (136, 72), 72), SharedSkinny(64, 24, 1, swapped=1)),
}
