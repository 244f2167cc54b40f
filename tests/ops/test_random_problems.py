"""What the GPU's test of the public `matmul` draws. No one part of that test can count it all."""

from random_problems import BACKENDS, KINDS, problems_of_one_kind

from harness.spec.device import H100


def test_it_draws_2000_problems_beside_the_gated_ones():
    kinds = (problems_of_one_kind(seed, len(BACKENDS), H100) for seed in range(KINDS))
    assert sum(not problem.up for problems in kinds for problem in problems) >= 2000
