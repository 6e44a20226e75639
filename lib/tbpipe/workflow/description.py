"""What the report says of a study besides its scores: the cohort, the config and the caveats."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from tbpipe.features.base import FeatureExtractor
from tbpipe.features.tables import Metadata
from tbpipe.io.tables import normalize_column_name
from tbpipe.methods.base import LearnedInput
from tbpipe.stages.fingerprints import digest_data
from tbpipe.study.shipped import PACKAGE
from tbpipe.workflow.study import REFERENCE_REASON, Study

WITHHELD = "(left out)"


def describe_study(study: Study) -> dict[str, Any]:
    """Return the values of a `tbpipe.stages.report.StudyDescription`."""
    artifacts = study.list_model_artifacts()
    caveats = (artifact.describe_caveat(name) for artifact, name in artifacts.items())
    baselines = [name for name, method in study.methods.items() if method.list_scan_inputs() == [Metadata()]]
    return {
        "cohort": list(_describe_cohort(study)),
        "keys": {sample.scan: sample.key for sample in study.included},
        "groups": _collect_groups(study),
        "config": _format_config(study),
        "caveats": list(dict.fromkeys(filter(None, caveats))),
        "baseline": "metadata" if "metadata" in baselines else next(iter(baselines), ""),
        "control": next((name for name, method in study.methods.items() if method.is_control), ""),
        "anonymous": study.config.report.anonymous,
        "autoencoder_titles": [title for title, _, _ in list_autoencoder_stages(study)],
        "embedding_titles": list(list_shown_embeddings(study).values()),
        "templates_digest": digest_data(PACKAGE / "reporting/templates"),
    }


def list_autoencoder_stages(study: Study) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Yield the title, the rule and the wildcards of each job that has an autoencoder's training curves."""
    names = study.list_model_artifacts()
    for autoencoder in study.list_dependencies("autoencoder_final"):
        if autoencoder.trained:
            continue
        name = names[autoencoder]
        variants = autoencoder.list_joint_settings()
        for number, variant in enumerate(variants, start=1):
            suffix = f" ({number})" if len(variants) > 1 else ""
            yield f"{name}, both sides{suffix}", "autoencoder_joint", {"key": variant.key}
        for side in ("right", "left"):
            yield f"{name}, each side", "autoencoder_side", {"key": autoencoder.get_side_settings().key, "side": side}
        yield f"{name}, unaugmented", "autoencoder_final", {"key": autoencoder.key}


def list_shown_embeddings(study: Study) -> dict[str, str]:
    """Return the keys of the embeddings whose reconstructions the report shows, each with a method's name."""
    names = study.list_model_artifacts()
    embeddings = [] if study.config.report.anonymous else study.list_dependencies("encode")
    return {features.key: names[features.autoencoder] for features in embeddings}


def list_tabular_methods(study: Study) -> list[str]:
    """Return the methods whose feature importance the report shows: those that read only tables, on a CPU."""
    return [
        name
        for name, method in study.methods.items()
        if not method.uses_gpu
        and method.list_scan_inputs()
        and all(isinstance(value, FeatureExtractor | LearnedInput) for value in method.get_inputs().values())
    ]


def _describe_cohort(study: Study) -> Iterator[dict[str, object]]:
    for scan, sample in sorted(study.samples.items()):
        reason = sample.cells.get("reason", "") if sample.set == "exclude" else ""
        # Free text often names another scan or a file.
        if study.config.report.anonymous and reason not in ("", REFERENCE_REASON):
            reason = "the sample sheet gives a reason, which is left out here"
        yield {
            "scan": scan,
            "patient": sample.patient,
            "patient_is_named": bool(sample.cells.get("patient")),
            "site": sample.site,
            "set": sample.set,
            "fold": sample.fold,
            "reason": reason,
            "classes": [sample.labels[target] for target in study.config.targets] if sample.set != "exclude" else [],
            "metadata": dict(sample.metadata),
        }


def _collect_groups(study: Study) -> dict[str, dict[str, str]]:
    samples = study.included
    groups = {"site": {s.scan: s.site or "" for s in samples}} if any(s.site for s in samples) else {}
    for column in study.config.report.subgroups:
        if normalize_column_name(column) != "site":
            groups[column] = {sample.scan: sample.cells.get(column, "") for sample in samples}
    return groups


def _format_config(study: Study) -> str:
    """Return the config as YAML, with the preset and the shared sections merged into each method."""
    is_anonymous = study.config.report.anonymous

    def convert_value(value: object, key: object = None) -> object:
        if is_anonymous and (isinstance(value, Path) or key == "scan"):
            return WITHHELD
        if isinstance(value, dict):
            return {name: convert_value(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert_value(item) for item in value]
        return value if isinstance(value, int | float | str | None) else str(value)

    values = study.config.model_dump(exclude={"shared", "methods"})
    values |= {"folds": len(set(study.folds.values())), "gpu": study.config.uses_gpu}
    values["methods"] = {name: method.model_dump() for name, method in study.methods.items()}
    return yaml.safe_dump(convert_value(values), sort_keys=False, default_flow_style=None, allow_unicode=True, width=60)
