"""The base class of the methods whose fit is a set of selected classifiers."""

from pathlib import Path

from tbpipe.methods.base import Method
from tbpipe.methods.context import Context


class SelectionMethod(Method):
    """A method whose `fit` sets `classifiers_`."""

    def save(self, directory: Path) -> None:
        self.classifiers_.save(directory)

    def load(self, directory: Path, context: Context) -> None:
        from tbpipe.model_selection.classifiers import SelectedClassifiers

        self.classifiers_: SelectedClassifiers = SelectedClassifiers.load(directory)

    def describe_selection(self) -> dict[str, str]:
        return self.classifiers_.describe_selection()

    def describe_retained_data(self) -> dict[str, str]:
        return self.classifiers_.describe_retained_data()
