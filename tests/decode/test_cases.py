"""The right answers of the decode study's timed cases."""

import numpy as np
import pytest

from warpbook import decode
from warpbook.cuda.arrays import numpy_dtype
from warpbook.studies.decode import cases, mixture


@pytest.mark.parametrize("parts", [2, 8, 20])
def test_the_bound_on_16_bit_parts_holds_their_roundings_and_no_lost_part(parts):
    bf16 = numpy_dtype("bfloat16")
    each = np.random.default_rng(0).standard_normal((parts, 500_000), np.float32) / parts**0.5
    value, added = each.sum(0), sum(each.astype(bf16))
    assert added.dtype == bf16
    shares = abs(added - value) / (bound := cases.bound_for_parts(value, 1, parts))
    assert 0.3 < shares.max() < 1
    assert (abs(each[0]) > bound).mean() > 0.5


def test_the_answer_for_a_prompt_is_that_of_each_pairs_own_expert():
    case = mixture.prompt_case(5, 2, 3, 20, 64)
    inputs, (near,) = case.make()
    x, stacked, chosen = case.contenders[0].prepare(*inputs)

    def is_right(choices):
        return (abs(decode.experts(x, stacked, choices) - near.value) <= near.bound).all()

    assert is_right(chosen) and not is_right(chosen[:, ::-1])
