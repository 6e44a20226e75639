"""The models that a sweep tries: randomly drawn, valid hyper-parameters for each classifier and feature set."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tbpipe.model_selection.settings import Classifier, SweepSettings
from tbpipe.settings import Settings
from tbpipe.study.sample import compute_stable_hash

Parameters = dict[str, int | float | str]


class Candidate(Settings):
    classifier: Classifier
    features: str
    dimension: int
    parameters: Parameters
    """Under scikit-learn's names."""
    flexibility: float
    """Orders the candidates of one classifier, the most strongly regularized first."""

    def describe(self) -> str:
        values = (f"{key}={f'{v:.3g}' if isinstance(v, float) else v}" for key, v in self.parameters.items())
        return f"{self.classifier} on {self.features} ({', '.join(values)})"


def draw_candidates(dimensions: Mapping[str, int], settings: SweepSettings, seed: int) -> list[Candidate]:
    """Draw the candidates for feature sets whose feature counts are `dimensions`."""
    candidates: list[Candidate] = []
    for features, dimension in dimensions.items():
        for classifier in settings.classifiers:
            rng = np.random.default_rng(compute_stable_hash(seed, features, classifier))
            for draw in range(settings.draws if classifier in ("svm", "knn") else settings.slow_draws):
                for parameters, flexibility in _draw_parameters(classifier, draw, dimension, settings, rng):
                    candidate = Candidate(
                        classifier=classifier,
                        features=features,
                        dimension=dimension,
                        parameters=parameters,
                        flexibility=flexibility,
                    )
                    if candidate not in candidates:
                        candidates.append(candidate)
    return candidates


def _draw_parameters(
    classifier: Classifier, draw: int, dimension: int, settings: SweepSettings, rng: np.random.Generator
) -> Iterator[tuple[Parameters, float]]:
    def draw_log_uniform(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    # Features have unit variance, so dividing by their number makes one range fit every feature set.
    match classifier:
        case "svm" if draw % 2 == 0:
            cost = draw_log_uniform(0.1, 50)
            yield {"kernel": "linear", "C": cost / dimension}, cost
        case "svm":
            cost = draw_log_uniform(0.3, 30)
            gamma = draw_log_uniform(0.03, 1.5)
            yield {"kernel": "rbf", "C": cost, "gamma": gamma / dimension}, 2 * cost * gamma
        case "knn":
            neighbor_count = round(draw_log_uniform(3, 40))
            yield {"n_neighbors": neighbor_count, "p": int(rng.integers(1, 3))}, 1 / neighbor_count
        case "forest" | "bagged_forests":
            depth = int(rng.integers(3, 9))
            leaf = int(rng.integers(1, 6))
            for trees in settings.trees if classifier == "forest" else [min(settings.trees)]:
                # More trees only reduce the variance, so of two sizes the larger counts as the simpler.
                yield {"max_depth": depth, "min_samples_leaf": leaf, "n_estimators": trees}, depth / leaf + 1e-3 / trees
        case "adaboost":
            depth = int(rng.integers(1, 3))
            rate = draw_log_uniform(0.1, 1)
            for rounds in settings.boosting_rounds:
                yield {"max_depth": depth, "learning_rate": rate, "n_estimators": rounds}, depth * rate * rounds
        case "mlp":
            penalty = draw_log_uniform(1, 30)
            yield {"hidden_layer_sizes": int(rng.choice([8, 16, 32])), "alpha": penalty}, 1 / penalty
