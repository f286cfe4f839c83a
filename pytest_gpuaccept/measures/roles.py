"""What a method's text is used for. `plan` and `doctor` go by these marks, and a test holds every text key to one."""

import typing
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Annotated, Any

from ..language.fields import HostPath, Text


class Role(Enum):
    COMMAND = "a shell command that runs on the host"
    LAUNCH = "chooses a program that runs on the host, or how it starts"
    VOLUME = "the path on the host that is measured"
    HOST_FILE = "another file that is read on the host"
    LOCAL_FILE = "a file that is read on the controller"
    ENDPOINT = "a URL that the host calls"
    SECRET = "the name of the controller's variable that holds a secret"
    PLAIN = "a name or a pattern, which is only compared or passed on as data"


ShellCommand = Annotated[Text, Role.COMMAND]
VolumePath = Annotated[HostPath, Role.VOLUME]
LocalFile = Annotated[Text, Role.LOCAL_FILE]
PlainText = Annotated[Text, Role.PLAIN]


def parts_of(annotations: Iterable[Any]) -> Iterator[Any]:
    """Each type and mark within these annotations, however deeply it is nested."""
    for annotation in annotations:
        yield annotation
        yield from parts_of(typing.get_args(annotation))
