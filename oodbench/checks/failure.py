"""How a check says what is wrong."""

from oodbench.errors import CaseFailure


class CheckFailed(CaseFailure):
    pass


def expect(what: str, expected: object, found: object) -> None:
    if expected != found:
        raise mismatch(what, expected, found)


def mismatch(what: str, expected: object, found: object) -> CheckFailed:
    return CheckFailed(f"{what}\n  expected: {expected}\n  found:    {found}")
