"""The QC flags of many scans in a few lines."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tbpipe.imaging.qc.flags import QcFlag

_MAX_NAMED_SCANS = 8


def summarize_qc_flags(flags_by_scan: Mapping[str, Sequence[QcFlag]], name_scans: bool = True) -> list[str]:
    """Describe each flag once, however many scans have it.

    Parameters
    ----------
    flags_by_scan : mapping of str to sequence of QcFlag
        The flags of every scan, by scan id.
    name_scans : bool
        If False, the text has no scan id and no value of a single scan.

    Returns
    -------
    list of str
        One paragraph per flag name, the rarest first: the scans, what was observed in the first, and the remedy.
    """
    groups: dict[str, dict[str, QcFlag]] = defaultdict(dict)
    for scan, flags in flags_by_scan.items():
        for flag in flags:
            groups[flag.name][scan] = flag

    paragraphs = []
    for name, group in sorted(groups.items(), key=lambda item: (len(item[1]), item[0])):
        first_scan, first_flag = next(iter(group.items()))
        heading = f"QC flag {name} on {len(group):,} of {len(flags_by_scan):,} scans"
        if name_scans:
            example = f"In '{first_scan}': " if len(group) > 1 else ""
            paragraphs.append(
                f"{heading}: {_format_ids(list(group))}. {example}{first_flag.message} {first_flag.remedy}"
            )
        else:
            paragraphs.append(f"{heading}. {first_flag.remedy}")
    return paragraphs


def _format_ids(scans: Sequence[str]) -> str:
    named = ", ".join(f"'{scan}'" for scan in scans[:_MAX_NAMED_SCANS])
    return f"{named} and {len(scans) - _MAX_NAMED_SCANS:,} more" if len(scans) > _MAX_NAMED_SCANS else named
