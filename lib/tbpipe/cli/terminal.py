"""Terminal output, which may contain user-supplied ids and paths."""

import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, so that a terminal displays them and does not interpret them."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def print_lines(*lines: str) -> None:
    """Print `lines`, escaping control characters and characters that stdout cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(escape_control_characters(line).encode(encoding, "backslashreplace").decode(encoding))


def create_progress_bar() -> Progress:
    """Create a transient progress bar on stderr. It is disabled unless stderr is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
