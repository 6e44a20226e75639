"""Generate a shard of the demo study's synthetic chests."""

from pathlib import Path

from tbpipe.datasets.demo import write_phantom
from tbpipe.io.files import write_text
from tbpipe.stages.job import Job


def run(phantoms: list[tuple[int, Path, Path]], output: Path, job: Job) -> None:
    """`phantoms` has each one's number, image and mask. `output` lists the files."""
    for number, image_path, mask_path in phantoms:
        write_phantom(number, image_path, mask_path)
        job.extra_output_files += [image_path, mask_path]
    write_text(output, "".join(f"{path}\n" for path in job.extra_output_files))
