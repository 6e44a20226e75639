"""The `View` interface."""

from typing import Any, ClassVar

from numpy.typing import NDArray

from tbpipe.imaging.scan import Mask, Scan
from tbpipe.inputs import ArtifactStore, Case, ScanInput
from tbpipe.views.planning import CohortProperties


class View(ScanInput):
    """An array of a fixed shape that is computed from a scan and its lung mask.

    Subclass it, declare its settings as annotated attributes, and implement `compute`. The workflow computes a view
    once per scan, for all methods that declare it with equal settings.
    """

    stage: ClassVar[str] = "views"

    def compute(self, scan: Scan, mask: Mask) -> NDArray:
        """Compute the view of one scan.

        Parameters
        ----------
        scan : Scan
            From `read_scan`.
        mask : ndarray of uint8
            With the shape of ``scan.hu``: 1 in the right lung, 2 in the left, and 0 elsewhere.

        Returns
        -------
        ndarray
            With the same shape and dtype for every scan.
        """
        raise NotImplementedError

    def plan_settings(self, cohort: CohortProperties) -> dict[str, Any]:
        """Return the settings that suit `cohort`, at no more than the cost of the present ones."""
        return {}

    def evaluate(self, case: Case, artifacts: ArtifactStore) -> NDArray:
        return self.compute(*case.lungs)
