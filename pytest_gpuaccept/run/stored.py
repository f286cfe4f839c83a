"""The base of all that a run stores as JSON."""

from pydantic import BaseModel, ConfigDict

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What JSON of an unforeseen shape raises, in a folder that anyone may have edited."""


class Stored(BaseModel):
    """It checks shapes only. A rule on what users may write must never keep an old run from opening."""

    model_config = ConfigDict(defer_build=True)

    def as_file(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"
