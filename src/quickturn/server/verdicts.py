"""The extra fields by which every translation API says what was repaired or is in doubt."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from quickturn.translation.messages import Verdict


class ListedVerdict(TypedDict):
    """A check that one sentence failed. `status` is `repaired` or `in_doubt`."""

    status: str
    reason: str
    sentence: str
    message: str


class VerdictFields(TypedDict):
    """Whether some sentence was repaired or is in doubt, and why."""

    repaired: bool
    in_doubt: bool
    verdicts: list[ListedVerdict]


def verdict_list(verdicts: Sequence[Verdict]) -> list[ListedVerdict]:
    """Return verdicts as a reply lists them."""
    return [
        ListedVerdict(
            status=verdict.status,
            reason=verdict.reason,
            sentence=verdict.sentence,
            message=verdict.message,
        )
        for verdict in verdicts
    ]


def verdict_fields(verdicts: Sequence[Verdict]) -> VerdictFields:
    """Return the fields of a result that has these verdicts."""
    statuses = {verdict.status for verdict in verdicts}
    return {
        "repaired": "repaired" in statuses,
        "in_doubt": "in_doubt" in statuses,
        "verdicts": verdict_list(verdicts),
    }
