from concurrent.futures import Future

from quickturn.runtime.drafts import DraftGate


def test_the_draft_of_the_final_revision_is_released():
    gate = DraftGate()
    draft = gate.hold("turn it off", Future)
    assert gate.release("turn it off", Future) is draft
    gate.drop()
    assert not draft.cancelled()


def test_a_stale_draft_is_cancelled_and_never_released():
    gate = DraftGate()
    stale = gate.hold("turn it", Future)
    assert gate.release("turn it off", Future) is not stale
    assert stale.cancelled()
