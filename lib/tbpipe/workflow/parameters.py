"""Each rule's parameters: the part of the study that its stage is given.

A stage knows nothing else, so a change that its parameters do not reflect cannot affect it.
"""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from tbpipe.methods.resolution import list_method_entries
from tbpipe.plugins import serialize_object
from tbpipe.stages.records import JobSpec
from tbpipe.study.sample import Sample, collect_labels
from tbpipe.study.sheet import get_reading_settings
from tbpipe.workflow.description import describe_study
from tbpipe.workflow.study import PHANTOM_DIRECTORY, Study, get_phantom_number, list_user_files

ALL_SCANS = "all scans"
ALL_METHODS = "all methods"


def specify_phantom(study: Study, shard: str) -> JobSpec:
    samples = [sample for sample in study.get_samples(shard) if get_phantom_number(sample) is not None]
    phantoms = [
        (get_phantom_number(s), s.image, PHANTOM_DIRECTORY / s.image.name.replace(".nii", "_mask.nii")) for s in samples
    ]
    return JobSpec(f"shard {shard}", {"phantoms": phantoms})


def specify_lungs(study: Study, shard: str) -> JobSpec:
    samples = study.get_samples(shard)
    return JobSpec(f"shard {shard}", _describe_sources(study, samples), list_user_files(samples, "image", "mask"))


def specify_check(study: Study) -> JobSpec:
    scans = [{"scan": s.scan, "patient": s.patient, "site": s.site, "set": s.set} for s in study.included]
    return JobSpec(ALL_SCANS, {"scans": scans, "keys": _list_keys(study.included), "folds": study.folds})


def specify_references(study: Study, key: str) -> JobSpec:
    references = study.dependencies[key]
    sources = _describe_sources(study, study.list_reference_samples(references))
    return JobSpec("reference slices", {"references": references} | sources)


def specify_scan_input(study: Study, key: str, shard: str) -> JobSpec:
    arguments = {"scan_input": serialize_object(study.dependencies[key])}
    return JobSpec(f"{key}, shard {shard}", arguments | _describe_sources(study, study.get_samples(shard)))


def specify_feature_table(study: Study, key: str, shard: str) -> JobSpec:
    samples = study.get_samples(shard)
    keys = {sample.scan: sample.key for sample in samples}
    if files := study.list_table_files(study.dependencies[key]):
        return JobSpec(files[0], {"keys": keys, "rows": [], "targets": study.config.targets}, files)
    return JobSpec("metadata", {"keys": keys, "rows": [dict(sample.metadata) for sample in samples], "targets": {}})


def specify_autoencoder_stage(study: Study, key: str, **side: str) -> JobSpec:
    training = {
        "settings": study.dependencies[key],
        "keys": _list_keys(study.training),
        "patients": [sample.patient for sample in study.training],
        "seed": study.config.seed,
        "gpu": study.config.uses_gpu,
    }
    return JobSpec("autoencoder", {"training": training, **side})


def specify_encode(study: Study, key: str, shard: str) -> JobSpec:
    arguments = {"keys": _list_keys(study.get_samples(shard)), "gpu": study.config.uses_gpu}
    trained = study.dependencies[key].autoencoder.trained
    return JobSpec(f"shard {shard}", arguments, [str(trained)] if trained else [])


def specify_fetch_backbone(study: Study, key: str) -> JobSpec:
    backbone = study.dependencies[key]
    weights = backbone.settings.weights
    return JobSpec(backbone.settings.name, {"backbone": backbone}, [str(weights)] if weights else [])


def specify_frozen_features(study: Study, key: str, shard: str) -> JobSpec:
    features = study.dependencies[key]
    keys = _list_keys(study.get_samples(shard))
    arguments = {"features": serialize_object(features), "keys": keys, "gpu": study.config.uses_gpu}
    return JobSpec(f"{features.get_artifact().settings.name}, shard {shard}", arguments)


def specify_sweep(study: Study, key: str, part: str) -> JobSpec:
    search = study.dependencies[key]
    scans = {"name": "", "targets": study.get_targets(search.targets), "first_stage_columns": {}, "gpu": False}
    arguments = {
        "search": serialize_object(search),
        "training": scans | _describe_labels(study, search.targets),
        "fits": study.split_sweep_fits()[int(part)],
    }
    return JobSpec(f"features {search.source}", arguments)


def specify_fit(study: Study, method: str, part: str | None = None) -> JobSpec:
    arguments = {
        "method": _serialize_method(study, method),
        "training": _describe_method(study, method) | _describe_labels(study, study.methods[method].targets),
    }
    fits = {} if part is None else {"fits": study.split_network_fits()[int(part)]}
    return JobSpec(f"method {method}", arguments | fits, list(map(str, study.methods[method].list_files())))


def specify_apply(study: Study, method: str, shard: str = "test") -> JobSpec:
    scans = _describe_method(study, method) | {"keys": _list_keys(study.get_samples(shard))}
    return JobSpec(f"method {method}", {"method": _serialize_method(study, method), "scans": scans})


def specify_pool(study: Study, method: str, split: str) -> JobSpec:
    settings = study.methods[method]
    arguments = {"method": serialize_object(settings), "targets": study.get_targets(settings.targets)}
    scans = {"fold_numbers": list(study.folds.values())} if split == "cv" else {"keys": _list_keys(study.test)}
    return JobSpec(f"method {method}", arguments | scans)


def specify_predictions(study: Study, method: str) -> JobSpec:
    arguments = {"folds": study.folds, "test_scans": [s.scan for s in study.test], "columns": study.get_columns(method)}
    return JobSpec(f"method {method}", arguments, is_extra=method not in study.base_names)


def specify_submission(study: Study, method: str) -> JobSpec:
    arguments = {"scans": [sample.scan for sample in study.test], "columns": study.get_columns(method)}
    return JobSpec(f"method {method}", arguments, is_extra=method not in study.base_names)


def specify_measurement_table(study: Study) -> JobSpec:
    scans = [{"scan": sample.scan, "set": sample.set} for sample in study.included]
    return JobSpec(ALL_SCANS, {"scans": scans, "keys": _list_keys(study.included)})


def specify_leaderboard(study: Study) -> JobSpec:
    has_base_methods = list_method_entries(study.config).keys() == set(study.base_names)
    results = study.list_results() if has_base_methods else None
    return JobSpec(ALL_METHODS, {"scoring": _describe_scoring(study), "results": results})


def specify_report(study: Study) -> JobSpec:
    return JobSpec(ALL_METHODS, {"scoring": _describe_scoring(study), "study": describe_study(study)})


def specify_model(study: Study) -> JobSpec:
    config = study.config
    artifact_names = study.list_model_artifacts()
    methods = {
        name: {"settings": method.clear_private_fields().model_dump(mode="json")}
        | {artifact.role: artifact_names[artifact] for artifact in method.list_artifacts()}
        for name, method in study.methods.items()
    }
    counts = {
        "scans": len(study.training),
        "patients": len({sample.patient for sample in study.training}),
        "sites": len({sample.site for sample in study.training if sample.site}),
        "folds": len(set(study.folds.values())),
        "supplied_masks": sum(sample.mask is not None for sample in study.training),
    }
    arguments = {
        "description": {
            "tbpipe": version("tbpipe"),
            "synthetic": study.is_synthetic,
            "targets": config.targets,
            "metadata": config.metadata,
            "reading": config.reading,
        },
        "methods": methods,
        "artifact_names": [(artifact.role, name) for artifact, name in artifact_names.items()],
        "training": {
            "keys": _list_keys(study.training),
            "counts": counts,
            "metadata": [dict(sample.metadata) for sample in study.training],
        },
    }
    trained = [str(a.trained) for a in study.list_dependencies("autoencoder_final") if a.trained]
    return JobSpec(ALL_METHODS, arguments, trained)


SPECIFIERS: dict[str, Callable[..., JobSpec]] = {
    "phantom": specify_phantom,
    "lungs": specify_lungs,
    "check": specify_check,
    "references": specify_references,
    "views": specify_scan_input,
    "features": specify_scan_input,
    "feature_tables": specify_feature_table,
    "autoencoder_joint": specify_autoencoder_stage,
    "autoencoder_side": specify_autoencoder_stage,
    "autoencoder_final": specify_autoencoder_stage,
    "encode": specify_encode,
    "fetch_backbone": specify_fetch_backbone,
    "frozen_features": specify_frozen_features,
    "sweep": specify_sweep,
    "fit_folds": specify_fit,
    "fit_final": specify_fit,
    "apply_network": specify_apply,
    "pool": specify_pool,
    "fit_method": specify_fit,
    "apply_method": specify_apply,
    "importance": specify_fit,
    "predictions": specify_predictions,
    "submission": specify_submission,
    "measurement_table": specify_measurement_table,
    "leaderboard": specify_leaderboard,
    "report": specify_report,
    "model": specify_model,
}
"""By rule. Each takes the study and the job's wildcards."""


def _list_keys(samples: Sequence[Sample]) -> list[str]:
    return [sample.key for sample in samples]


def _describe_sources(study: Study, samples: Sequence[Sample]) -> dict[str, Any]:
    sources = [
        {"scan": s.scan, "key": s.key, "image": s.image, "series": s.series, "mask": s.mask}
        | {"reading": get_reading_settings(study.config, s)}
        for s in samples
    ]
    return {"sources": sources}


def _serialize_method(study: Study, name: str) -> dict[str, Any]:
    """A network's jobs leave pooling to the rule `pool`, so they omit its settings."""
    method = study.methods[name]
    return serialize_object(method.get_fit_settings() if name in study.network_names else method)


def _describe_method(study: Study, name: str) -> dict[str, Any]:
    method = study.methods[name]
    return {
        "name": name,
        "targets": study.get_targets(method.targets),
        "first_stage_columns": {other: study.get_columns(other) for other in method.list_first_stages()},
        "gpu": study.config.uses_gpu and name in study.network_names,
    }


def _describe_labels(study: Study, target_names: Sequence[str]) -> dict[str, Any]:
    return {
        "keys": _list_keys(study.training),
        "classes": collect_labels(study.training, study.get_targets(target_names)).classes.tolist(),
        "fold_numbers": list(study.folds.values()),
        "seed": study.config.seed,
    }


def _describe_scoring(study: Study) -> dict[str, Any]:
    config = study.config

    def describe_scans(samples: Sequence[Sample]) -> list[dict[str, object]]:
        return [
            {"scan": s.scan, "patient": s.patient, "fold": s.fold, "classes": [s.labels[t] for t in config.targets]}
            for s in samples
        ]

    return {
        "targets": config.targets,
        "training": describe_scans(study.training),
        "test": describe_scans(study.test),
        "columns": {name: study.get_columns(name) for name in study.methods},
        "resamples": config.report.bootstrap,
        "seed": config.seed,
        "synthetic": study.is_synthetic,
    }
