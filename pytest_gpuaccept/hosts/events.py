"""Lifecycle events as the hosts file declares them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..language.fields import AnyCase, Duration, Section, Text, YesNo


class HttpCall(Section):
    """`{host}` stands for the host's name and `${NAME}` for an environment variable, in any of these."""

    url: Text
    method: Annotated[Literal["post", "put", "patch", "delete", "get"], AnyCase] = "post"
    headers: dict[str, Text] = Field(default_factory=dict)
    body: Text | None = None


class Event(Section):
    run: Text | None = None
    """A shell command on the controller. `{host}` stands for the host's name."""
    http: HttpCall | None = None
    """A call to the provider's API."""
    manual: Text | None = None
    """Instructions for a person. The run pauses, and `--contract-resume` finishes it."""
    replaces_host: YesNo = False
    """The host may come back with a new key, once."""
    locate: Text | None = None
    """A shell command on the controller that prints the host's new `[user@]host[:port]`."""
    timeout: Duration = 1800.0
    """How long the host is waited for, where no `recovery` clause says."""

    @model_validator(mode="after")
    def _one_trigger(self) -> Self:
        if sum(trigger is not None for trigger in (self.run, self.http, self.manual)) != 1:
            raise ValueError("an event has exactly one of `run`, `http` and `manual`")
        return self
