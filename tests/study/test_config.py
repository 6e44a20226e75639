import re

import pytest
import yaml

from tbpipe.errors import InputError
from tbpipe.methods.base import Method
from tbpipe.methods.data import MethodOutput
from tbpipe.methods.registry import DEFAULT_METHODS, KINDS, load_method_class
from tbpipe.methods.resolution import resolve_methods
from tbpipe.study.config import Config, load_config, parse_config
from tbpipe.study.imageclef import TARGETS
from tbpipe.study.shipped import SHIPPED


class IncompleteMethod(Method):
    def get_inputs(self):
        return {}


class StackedMethod(Method):
    """Resolving a config calls only `get_inputs`."""

    first_stage: str

    def get_inputs(self):
        return {"probabilities": MethodOutput(method=self.first_stage)}

    def fit(self, X, y, context): ...

    def predict_proba(self, X): ...

    def save(self, directory): ...

    def load(self, directory, context): ...


@pytest.fixture(autouse=True)
def isolate_imported_modules(monkeypatch):
    """Keep this module out of the records of jobs that later tests run in this process."""
    monkeypatch.setattr("tbpipe.plugins.IMPORTED_MODULES", set())


def resolve_yaml(text=""):
    base = {"targets": {"a": {"column": "A"}, "b": {"column": "B"}}, "metadata": ["age"]}
    return resolve_methods(parse_config(base | (yaml.safe_load(text) or {})))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("presett: cpu", "unknown setting 'presett'. Did you mean 'preset'?"),
        ("targets: {a: {colum: A}}", "targets.a: unknown setting 'colum'. Did you mean 'column'?"),
        (
            "methods: {lungnet: {slices: {axes: coronal}}}",
            "methods.lungnet.slices: unknown setting 'axes'. Did you mean 'axis'?",
        ),
        ("methods: {lungnett: {}}", "Did you mean 'lungnet'?"),
        ("methods: {mine: {kind: lugnet}}", "methods.mine: unknown kind 'lugnet'. Did you mean 'lungnet'?"),
        ("methods: {lungnet: {targets: [aa]}}", "unknown target 'aa'. Did you mean 'a'?"),
        ("shared: {slice: {count: 3}}", "shared: unknown section 'slice'. Did you mean 'slices'?"),
        ("shared: {sweep: {draw: 3}}", "shared.sweep: unknown setting 'draw'. Did you mean 'draws'?"),
        ("methods: {lstm: {}}", "'lungnet' is not a slice method of this study"),
        ("methods: {metadata: , ensemble: {members: [metdata]}}", "Did you mean 'metadata'?"),
        ("methods: {ensemble: {}}", "no other method predicts its targets"),
        ("methods: {a/b: {kind: lungnet}}", "may hold only letters"),
        ("shared: {autoencoder: {crops: {size: 50}}}", "`crops.size` must be 32, 48"),
        ("shared: {autoencoder: {crops: {window_hu: [1500, -600]}}}", "not a width and a level"),
        ("shared: {slices: {references: [{scan: a, slice: 1}]}}", "only `filter: similar` uses them"),
        ("folds: 2", "folds: Input should be greater than or equal to 3"),
    ],
)
def test_error_names_the_invalid_setting_and_a_remedy(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve_yaml(text)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"kind": "sklearn"}, ".estimator: Field required"),
        (
            {"kind": "sklearn", "estimator": "sklearn.svm.SVC"},
            ".estimator: 'sklearn.svm.SVC' must name a module and an attribute",
        ),
        (
            {"kind": "sklearn", "estimator": "sklearn.svm:SVC", "features": ["radiomcs"]},
            ".features: unknown features 'radiomcs'. Did you mean 'radiomics'?",
        ),
        ({"kind": "torch"}, ".module: Field required"),
        ({"kind": "torch", "module": "models/net.py:Net"}, ".module: 'models/net.py:Net' must name a module"),
        ({"kind": "torch", "module": "models:Net", "view": "cubes"}, ".view: Input should be 'crops', 'slices'"),
        ({"kind": "models:"}, ": 'models:' must name a module and an attribute"),
        ({"kind": "absent:Mine"}, ": 'absent:Mine' cannot be imported: there is no module 'absent'"),
        ({"kind": "json:Mine"}, ": 'json:Mine' cannot be imported: module 'json' has no attribute 'Mine'"),
        ({"kind": "json:JSONDecoder"}, ": 'json:JSONDecoder' is not a subclass of tbpipe.Method"),
        ({"kind": "json:loads"}, ": 'json:loads' is not a subclass of tbpipe.Method"),
        (
            {"kind": f"{__name__}:IncompleteMethod"},
            f": '{__name__}:IncompleteMethod' must implement fit, predict_proba, save, load.",
        ),
        ({"kind": f"{__name__}:StackedMethod"}, ".first_stage: Field required"),
        (
            {"kind": f"{__name__}:StackedMethod", "first_stage": "metdata"},
            ": unknown method 'metdata'. Did you mean 'metadata'?",
        ),
    ],
)
def test_error_in_a_custom_method_names_its_key_and_cause(entry, message):
    config = {"feature_tables": {"radiomics": "radiomics.csv"}, "methods": {"metadata": None, "mine": entry}}
    with pytest.raises(InputError, match=re.escape(f"config/config.yaml: methods.mine{message}")):
        resolve_yaml(yaml.safe_dump(config))


@pytest.mark.parametrize(
    ("first_stages", "expected_cycle"),
    [({"a": "a"}, {"a"}), ({"a": "b", "b": "a", "c": "a"}, {"a", "b"})],
)
def test_dependency_cycle_error_names_only_the_methods_in_the_cycle(first_stages, expected_cycle):
    kind = f"{__name__}:StackedMethod"
    entries = {name: {"kind": kind, "first_stage": first_stage} for name, first_stage in first_stages.items()}
    with pytest.raises(InputError, match="methods: these methods learn from each other: ") as error:
        resolve_yaml(yaml.safe_dump({"methods": entries}))
    assert set(str(error.value).rpartition(": ")[2].removesuffix(".").split(", ")) == expected_cycle


@pytest.mark.parametrize("spelling", ["md_Severity", "MD_SEVERITY", " md_severity"])
def test_a_targets_column_can_never_be_metadata(spelling):
    with pytest.raises(InputError, match="holds the labels of the target 'severity'"):
        parse_config({"targets": dict(TARGETS), "metadata": ["md_Smoking", spelling]})


def test_an_entry_overrides_shared_which_overrides_the_preset_which_overrides_the_defaults():
    methods = resolve_yaml("""
        preset: cpu
        shared: {slices: {count: 7, axis: sagittal}}
        methods: {coronal: {kind: lungnet, slices: {axis: coronal}}, resnet50: }
    """)
    assert (methods["coronal"].slices.axis, methods["resnet50"].slices.axis) == ("coronal", "sagittal")
    assert (methods["coronal"].slices.count, methods["coronal"].slices.size) == (7, 119)
    assert methods["resnet50"].backbone.frozen


def test_preset_full_has_the_papers_sizes_and_fine_tunes_its_backbones():
    methods = resolve_yaml("preset: full")
    autoencoder = methods["autoencoder"].autoencoder
    assert (autoencoder.crops.size, autoencoder.architectures[0].code_size) == (128, 256)
    assert methods["resnet50"].slices.size == 199
    assert (methods["lungnet"].slices.size, methods["lungnet"].slices.count) == (119, 50)
    assert not methods["resnet50"].backbone.frozen and not methods["attention"].backbone.frozen


def test_an_ensemble_takes_all_other_methods_and_comes_after_them():
    methods = resolve_yaml("methods: {ensemble: , lstm: , lungnet: {targets: [b]}, metadata: false}")
    assert list(methods) == ["lungnet", "lstm", "ensemble"]
    assert set(methods["ensemble"].members) == {"lungnet", "lstm"}


def test_without_metadata_the_methods_that_need_it_are_omitted_with_a_warning(caplog):
    assert DEFAULT_METHODS.keys() - resolve_yaml("metadata: []").keys() == {"metadata", "autoencoder_metadata"}
    assert "'autoencoder_metadata' is left out" in caplog.text


def test_a_default_name_keeps_its_defaults_when_its_kind_is_explicit():
    assert resolve_yaml("methods: {measurements: {kind: sweep}}")["measurements"].features == ("measurements",)


def test_false_alone_removes_a_method_from_the_defaults():
    assert DEFAULT_METHODS.keys() - resolve_yaml("methods: {lstm: false}").keys() == {"lstm"}


def test_classes_may_be_an_unquoted_no_and_yes():
    config = parse_config(yaml.safe_load("targets: {a: {column: A, classes: [no, yes]}}"))
    assert config.targets["a"].classes == ("no", "yes")


def test_the_demo_runs_the_default_methods():
    assert load_config(SHIPPED).methods == DEFAULT_METHODS


def test_every_setting_is_documented():
    def collect_keys(schema):
        return {key for model in (schema, *schema.get("$defs", {}).values()) for key in model.get("properties", ())}

    models = (Config, *map(load_method_class, KINDS))
    settings = set().union(*(collect_keys(model.model_json_schema()) for model in models))
    quoted = " ".join(re.findall(r"`[^`\n]+`", (SHIPPED / "config/README.md").read_text()))
    assert settings - set(re.findall(r"\w+", quoted)) == set()
