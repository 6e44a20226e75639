"""The targets, metadata and submission files of the ImageCLEF 2019 tuberculosis task."""

from collections.abc import Iterable, Mapping, Sequence

from tbpipe.study.targets import Target, Targets

ID_COLUMN = "Filename"
GRADE_COLUMN = "md_Severity"
HIGH_OR_LOW_COLUMN = "SVR_Severity"

TARGETS: Targets = {
    # Despite its prefix, md_Severity is the label. Grade 1 is the most severe.
    "severity": Target(column=GRADE_COLUMN, kind="ordinal", classes=tuple("12345"), positive=tuple("123")),
    "left_affected": Target(column="CTR_LeftLungAffected", side="left", finding="affected"),
    "right_affected": Target(column="CTR_RightLungAffected", side="right", finding="affected"),
    "calcification": Target(column="CTR_Calcification"),
    "caverns": Target(column="CTR_Caverns"),
    "pleurisy": Target(column="CTR_Pleurisy"),
    "capacity_decrease": Target(column="CTR_LungCapacityDecrease"),
}
METADATA = (
    "md_Disability",
    "md_Relapse",
    "md_SymptomsOfTB",
    "md_Comorbidity",
    "md_Bacillary",
    "md_DrugResistance",
    "md_HigherEducation",
    "md_ExPrisoner",
    "md_Alcoholic",
    "md_Smoking",
)
SUBMISSION_COLUMNS = {
    "SVR.txt": ("severity",),
    # This is not the order of the columns in the official table.
    "CTR.txt": ("left_affected", "right_affected", "calcification", "caverns", "pleurisy", "capacity_decrease"),
}


def select_submission_files(columns: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Return the files that can be written from the probability `columns`.

    The two subtasks were submitted separately, so either file is valid without the other.
    """
    available_columns = set(columns)
    return {file_name: names for file_name, names in SUBMISSION_COLUMNS.items() if available_columns.issuperset(names)}


def format_submissions(scans: Sequence[str], probabilities: Mapping[str, Sequence[float]]) -> dict[str, str]:
    """Return the text of each submission file. `probabilities` has each target's values in the order of `scans`."""
    texts = {}
    for file_name, names in select_submission_files(probabilities).items():
        lines = []
        for scan, *values in zip(scans, *(probabilities[name] for name in names), strict=True):
            if not all(0 <= round(value, 6) <= 1 for value in values):
                raise ValueError(f"{file_name}: the probabilities of {scan} are not all between 0 and 1: {values}")
            lines.append(",".join([scan, *(f"{abs(value):.6f}" for value in values)]) + "\n")
        texts[file_name] = "".join(lines)
    return texts
