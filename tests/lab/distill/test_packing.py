import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.lab.distill.packing import PACK_TOKENS, TokenisedExample, packs

TOKENS = st.lists(st.integers(0, 2), min_size=1, max_size=5)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(TOKENS, TOKENS), min_size=1, max_size=6))
def test_each_token_of_a_reply_is_predicted_from_its_own_past(pairs):
    (pack,) = packs(TokenisedExample(asked + reply, len(asked)) for asked, reply in pairs)
    visible, seen = pack.visible(len(pack.tokens) + 2), []
    for node, target in zip(pack.predictors, pack.targets, strict=True):
        past = np.flatnonzero(visible[node])
        assert [pack.positions[i] for i in past] == list(range(len(past)))
        seen.append([*(pack.tokens[i] for i in past), target])
    wanted = [asked + reply[: n + 1] for asked, reply in pairs for n in range(len(reply))]
    assert sorted(seen) == sorted(wanted)


def test_a_long_prompt_is_shared_and_long_examples_are_parted():
    (shared,) = packs(TokenisedExample([7] * PACK_TOKENS + [n, 1], PACK_TOKENS) for n in range(8))
    assert len(shared.tokens) == PACK_TOKENS + 8
    assert len(list(packs(TokenisedExample([n] * PACK_TOKENS, 1) for n in range(3)))) == 3
