"""The content blocks of a report. Each block type has a macro in templates/blocks.html. All text is plain text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd


@dataclass(frozen=True)
class Text:
    text: str
    role: Literal["plain", "note", "warning", "heading"] = "plain"


@dataclass(frozen=True)
class Headline:
    label: str
    value: str
    detail: str


@dataclass(frozen=True)
class Headlines:
    headlines: Sequence[Headline]


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """Secondary text: a value's interval, or in a header cell the heading that spans adjacent columns."""
    shade: float = 0
    """The background color, from -1 (orange) to 1 (blue)."""
    strong: bool = False


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    """The stem of the output file, as in `Figure` and `Gallery`."""
    caption: str
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    data: pd.DataFrame
    """The content of the CSV file: the same numbers at full precision, one per cell."""


@dataclass(frozen=True, eq=False)
class Figure:
    name: str
    caption: str
    files: Mapping[str, bytes]
    """The file content by extension. The page embeds the SVG."""
    data: pd.DataFrame | None = None
    """The plotted values, if they are written as a CSV file too."""


@dataclass(frozen=True)
class Thumbnail:
    jpeg: bytes | None
    title: str
    detail: str
    flagged: bool = False


@dataclass(frozen=True, eq=False)
class Gallery:
    name: str
    caption: str
    thumbnails: Sequence[Thumbnail]
    data: pd.DataFrame
    visible_count: int = 12
    """Further thumbnails are collapsed and are not printed."""


@dataclass(frozen=True)
class Listing:
    file_name: str
    text: str


@dataclass(frozen=True)
class Group:
    """Blocks that are laid out side by side, or collapsed under `summary` if it is set."""

    blocks: Sequence[Block]
    summary: str | None = None


Block = Text | Headlines | Table | Figure | Gallery | Listing | Group


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    blocks: Sequence[Block]


def flatten_blocks(blocks: Sequence[Block]) -> Iterator[Block]:
    """Yield `blocks` with each `Group` replaced by its content, recursively."""
    for block in blocks:
        yield from flatten_blocks(block.blocks) if isinstance(block, Group) else [block]
