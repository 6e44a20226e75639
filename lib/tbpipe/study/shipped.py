"""The paths of the workflow, presets and templates that tbpipe ships."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]

# A wheel carries them inside the package; a checkout has them at its top.
SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
WORKFLOW = SHIPPED / "workflow" / "main.smk"
