"""Settings for reading scan and mask files whose headers are incomplete or wrong."""

from pydantic import PositiveInt, field_validator

from tbpipe.settings import Settings

NO_ORIENTATION = "NONE"


class ReadingSettings(Settings):
    """The ``reading`` section of the config.

    Parameters
    ----------
    hu_offset : float
        Added to every voxel, for files whose values are shifted by an offset that the header omits.
    orientation : str, optional
        The directions of the stored axes, such as "LPS". It overrides the header. "LAS=RAS, none=LPS" overrides only
        the headers with orientation LAS and those without an orientation.
    max_voxels : int
        A header that declares more voxels is rejected before any memory is allocated.
    mask_labels : tuple of int
        The mask values that are lung. By default, all except 0.
    nan_is_air : bool
        Whether to read NaN voxels as air, for files that are padded with NaN.
    """

    hu_offset: float = 0
    orientation: str | None = None
    max_voxels: PositiveInt = 1_500_000_000
    mask_labels: tuple[int, ...] = ()
    nan_is_air: bool = False

    @field_validator("orientation")
    @classmethod
    def _check_orientation(cls, orientation: str | None) -> str | None:
        if orientation is None:
            return None
        orientation = "".join(orientation.upper().split())
        for header_axes, override_axes in _parse_rules(orientation).items():
            if not _is_axis_code(override_axes) or not (
                header_axes in ("", NO_ORIENTATION) or _is_axis_code(header_axes)
            ):
                raise ValueError(
                    "give three letters, one each of R/L, A/P and S/I, for where the stored axes point, "
                    "such as LPS; or LAS=RAS to override only the headers that say LAS."
                )
        return orientation

    def get_override_axes(self, header_axes: str | None) -> str | None:
        """Look up the override in `orientation` for one file.

        Parameters
        ----------
        header_axes : str or None
            The axis codes in the file's header, or None if they are missing or ambiguous.

        Returns
        -------
        str or None
            The axis codes to use instead, or None if no rule applies.
        """
        rules = _parse_rules(self.orientation) if self.orientation else {}
        return rules.get(header_axes or NO_ORIENTATION, rules.get(""))


def _parse_rules(orientation: str) -> dict[str, str]:
    return {
        header_axes: override_axes
        for header_axes, _, override_axes in (rule.rpartition("=") for rule in orientation.split(","))
    }


def _is_axis_code(letters: str) -> bool:
    return sorted(letters.translate(str.maketrans("LPI", "RAS"))) == sorted("RAS")
