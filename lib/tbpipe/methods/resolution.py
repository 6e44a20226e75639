"""From a config's `methods` and `shared` sections to complete `Method` objects."""

import logging
from collections.abc import Collection, Mapping
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pydantic import BaseModel

from tbpipe.errors import InputError
from tbpipe.features.sources import BUILT_IN_SOURCES
from tbpipe.features.tables import FeatureTable, Metadata
from tbpipe.inputs import Input
from tbpipe.methods.base import Method, MethodSet
from tbpipe.methods.registry import DEFAULT_METHODS, KINDS, NAMED_METHODS, is_custom_kind, load_method_class
from tbpipe.settings import describe_unknown
from tbpipe.study.config import CONFIG, Config, load_preset
from tbpipe.study.plan import PLAN, Plan
from tbpipe.views.slices import SliceView

log = logging.getLogger(__name__)


def list_method_entries(config: Config) -> dict[str, Mapping[str, Any]]:
    """Return the entries of `config.methods` that are not false. Without any, return the default methods."""
    entries = config.methods or {}
    if all(entry is False for entry in entries.values()):
        for name in entries.keys() - NAMED_METHODS.keys():
            raise _make_error("methods", describe_unknown("method", name, NAMED_METHODS))
        entries = {**DEFAULT_METHODS, **entries}
    return {name: entry or {} for name, entry in entries.items() if entry is not False}


def resolve_methods(config: Config, extra_names: Collection[str] = (), plan: Plan | None = None) -> dict[str, Method]:
    """Return the study's methods by name, each after those that it learns from.

    `extra_names` are the methods that a further config file added.
    """
    for name in config.feature_tables.keys() & BUILT_IN_SOURCES:
        raise _make_error("feature_tables", f"'{name}' is the name of built-in features. Rename the table.")
    planned = plan.get_settings(config.preset) if plan else {}
    for kind in planned.keys() - KINDS.keys():
        raise InputError(f"{PLAN}: presets.{config.preset}: {describe_unknown('kind', kind, KINDS)}")
    entries = list_method_entries(config)
    methods = {name: create_method(name, entry, config, planned) for name, entry in entries.items()}
    classes = [*map(load_method_class, KINDS), *(type(method) for method in methods.values())]
    sections = {name for method_class in classes for name in method_class.model_fields} - {"kind"}
    for section in config.shared.keys() - sections:
        raise _make_error("shared", describe_unknown("section", section, sorted(sections)))
    methods = {name: method for name, method in methods.items() if _check_inputs(name, method, config)}
    if not methods:
        raise _make_error("methods", f"name at least one, such as: {', '.join(DEFAULT_METHODS)}.")
    _check_reference_slices(methods)
    return link_methods(MethodSet(methods, extra_names))


def create_method(
    name: str, entry: Mapping[str, Any], config: Config, planned: Mapping[str, Any] | None = None
) -> Method:
    """Merge the defaults, the preset, the `planned` settings by kind, `shared` and `entry`, each over the previous."""
    if name in NAMED_METHODS and entry.get("kind") in (None, NAMED_METHODS[name]["kind"]):
        entry = _merge_mappings(NAMED_METHODS[name], entry)
    elif "kind" not in entry:
        advice = f"A method with a name of your own needs a `kind`: {', '.join(KINDS)}."
        raise _make_error("methods", f"{describe_unknown('method', name, NAMED_METHODS)} {advice}")
    kind = str(entry["kind"])
    try:
        method_class = load_method_class(kind)
    except ValueError as error:
        raise _make_error(f"methods.{name}", str(error)) from None
    fields = method_class.model_fields

    def filter_sections(shared: Mapping[str, Any]) -> dict[str, Any]:
        return {section: values for section, values in shared.items() if section in fields}

    preset = load_preset(config.preset)
    defaults = {key: f.default.model_dump() for key, f in fields.items() if isinstance(f.default, BaseModel)}
    # A user's class may have a setting that merely shares its name with a section of the preset.
    preset_layers = [] if is_custom_kind(kind) else [filter_sections(preset.shared), preset.kinds.get(kind, {})]
    planned_values = reduce(_merge_mappings, [*preset_layers, (planned or {}).get(kind, {})], defaults)
    values = _merge_mappings(planned_values, filter_sections(config.shared))
    try:
        method = method_class.parse(_merge_mappings(values, entry), str(CONFIG), f"methods.{name}")
    except InputError:
        # Report the plan or `shared` if the invalid value is there.
        required = {key: entry[key] for key, field in fields.items() if field.is_required() and key in entry}
        if len(required) == sum(field.is_required() for field in fields.values()):
            if kind in (planned or {}):
                method_class.parse(planned_values | required, str(PLAN), f"presets.{config.preset}.{kind}")
            if config.shared:
                method_class.parse(values | required, str(CONFIG), "shared")
        raise
    return select_targets(name, method, config.targets)


def select_targets(name: str, method: Method, targets: Collection[str]) -> Method:
    """Return `method` with its `targets` spelled out, in the order of the study's `targets`."""
    for target in set(method.targets) - set(targets):
        raise _make_error(f"methods.{name}.targets", describe_unknown("target", target, targets))
    return method.model_copy(update={"targets": tuple(t for t in targets if t in (method.targets or targets))})


def link_methods(study: MethodSet) -> dict[str, Method]:
    """Resolve the references between methods, and sort them so that each follows its first stages."""
    methods = {}
    for name, method in study.methods.items():
        try:
            methods[name] = method.resolve_references(name, study)
        except ValueError as error:
            raise _make_error(f"methods.{name}", str(error)) from None
        for first_stage in set(methods[name].list_first_stages()) - study.methods.keys():
            raise _make_error(f"methods.{name}", describe_unknown("method", first_stage, study.methods))
    graph = {name: method.list_first_stages() for name, method in methods.items()}
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(graph).static_order():
            depths[name] = max((depths[first_stage] + 1 for first_stage in graph[name]), default=0)
    except CycleError as error:
        raise _make_error("methods", f"these methods learn from each other: {', '.join(error.args[1][1:])}.") from None
    return dict(sorted(methods.items(), key=lambda item: depths[item[0]]))


def _check_inputs(name: str, method: Method, config: Config) -> bool:
    """Raise `InputError` if the study lacks an input of `method`, or return False if it is to be left out."""
    if invalid := [key for key, value in method.get_inputs().items() if not isinstance(value, Input)]:
        cause = f"the input '{invalid[0]}' is not an instance of View, FeatureExtractor or MethodOutput."
        raise _make_error(f"methods.{name}", cause)
    scan_inputs = method.list_scan_inputs()
    for table in scan_inputs:
        if isinstance(table, FeatureTable) and table.name not in config.feature_tables:
            cause = describe_unknown("features", table.name, [*BUILT_IN_SOURCES, *config.feature_tables])
            raise _make_error(f"methods.{name}.features", f"{cause} List a table of your own under `feature_tables`.")
    roles = [artifact.role for artifact in method.list_artifacts()]
    if len(roles) > len(set(roles)):
        raise _make_error(f"methods.{name}", f"its inputs may need only one of each, but need {', '.join(roles)}.")
    if Metadata() in scan_inputs and not config.metadata:
        if len(scan_inputs) > 1 and name not in DEFAULT_METHODS:
            raise _make_error(f"methods.{name}.features", "the config names no `metadata` columns.")
        log.warning("The method '%s' is left out, because the config names no metadata columns.", name)
        return False
    return True


def _check_reference_slices(methods: Mapping[str, Method]) -> None:
    inputs = [link for method in methods.values() for value in method.list_scan_inputs() for link in value.list_chain()]
    views = [view for view in inputs if isinstance(view, SliceView) and view.references]
    if views and not any(view.filter == "similar" for view in views):
        raise _make_error("slices.references", "only `filter: similar` uses them. Set that filter, or remove them.")


def _merge_mappings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        is_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge_mappings(base[key], value) if is_nested else value
    return merged


def _make_error(key: str, cause: str) -> InputError:
    return InputError(f"{CONFIG}: {key}: {cause}")
