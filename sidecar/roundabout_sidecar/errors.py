"""The two ways the sidecar says no."""

from dataclasses import dataclass

from roundabout.v1 import state_pb2

INVALID = state_pb2.REFUSAL_CODE_INVALID
LIMIT = state_pb2.REFUSAL_CODE_LIMIT
NOT_FOUND = state_pb2.REFUSAL_CODE_NOT_FOUND
AMBIGUOUS = state_pb2.REFUSAL_CODE_AMBIGUOUS
FINISHED = state_pb2.REFUSAL_CODE_FINISHED
CYCLE = state_pb2.REFUSAL_CODE_CYCLE
SETTLED = state_pb2.REFUSAL_CODE_SETTLED
STALE_REVISION = state_pb2.REFUSAL_CODE_STALE_REVISION
FORBIDDEN = state_pb2.REFUSAL_CODE_FORBIDDEN
UNAVAILABLE = state_pb2.REFUSAL_CODE_UNAVAILABLE


class Refused(Exception):
    """An event, command or read that is turned down, and has had no effect."""

    def __init__(
        self, code: state_pb2.RefusalCode.ValueType, message: str, field: str = "", rule: str = ""
    ):
        super().__init__(f"{field}: {message}" if field else message)
        self.code = code
        self.field = field
        self.rule = rule

    def to_proto(self) -> state_pb2.Refusal:
        return state_pb2.Refusal(
            code=self.code, field=self.field, message=str(self), rule=self.rule
        )


class SetupError(Exception):
    """Something the operator must put right. The message is one line that names the cause."""


def needs_extra(feature: str, extra: str) -> str:
    return f"{feature} needs the {extra} extra: run pip install '.[{extra}]' in Roundabout's clone"


@dataclass(frozen=True)
class Problem:
    """Yielded by a file reader in place of a part that it could not read."""

    cause: str
