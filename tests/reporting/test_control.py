import numpy as np
import pytest

from tbpipe.reporting.comparison import Comparison
from tbpipe.reporting.sections.control import build_control_section
from tests.reporting.cohorts import BINARY, cross_validate, make_random_labels, simulate_probabilities


@pytest.mark.parametrize(
    ("scan_count", "effect_size", "verdict"),
    [(300, 1, "that is above chance."), (300, -0.3, "does not exclude chance"), (12, 3, "too few patients to tell")],
)
def test_the_controls_auc_is_compared_with_chance(scan_count, effect_size, verdict):
    rng = np.random.default_rng(0)
    labels = make_random_labels({"finding": BINARY}, scan_count, rng)
    sizes = {"network": 2, "control": effect_size}
    cv = cross_validate(labels, {name: simulate_probabilities(labels, size, rng) for name, size in sizes.items()})
    _, summary, table = build_control_section(Comparison([cv], control="control")).blocks
    assert verdict in summary.text
    assert set(table.data.method) == {"network"}
