"""Train `ChestNetwork` on synthetic disease. It needs only torch and numpy.

python -m training.train sources.npz weights.pt
"""

import argparse
import random
import time
from collections import deque
from dataclasses import dataclass
from math import prod
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from training.acquisition import Shape, crop_and_resample, limit_field_of_view, simulate_scanner
from training.anatomy import draw_warp, vary_aeration, vary_soft_tissue
from training.effusions import sample_with_effusions
from training.fields import PATCH_SHAPE, blur_in_plane, draw_bernoulli
from training.lesions import paint_lesions
from training.network import OUTPUTS, ChestNetwork
from training.optimizer import KernelMuon
from training.sources import Source, load_sources

PHANTOM_WEIGHT = 0.3
"""How often the phantom is drawn, relative to one patient."""
POOL_SIZE = 48
"""Batches are cropped from this many of the latest examples, since synthesis costs more than a training step."""
REUSE_COUNT = 2
"""How many voxels are trained on for each voxel that is synthesized."""
CROP_SHAPES = ((16, 64, 64), (24, 80, 96), (24, 112, 144), (40, 96, 96), (48, 112, 144), PATCH_SHAPE)
BATCH_SIZES = range(2, 7)
FIXED_STATISTICS_START = 0.3
LARGE_BATCH_START = 0.7
"""Both are fractions of the schedule."""


@dataclass(frozen=True)
class Example:
    volumes: Tensor
    """HU, the soft labels of `OUTPUTS`, and the voxels that the loss excludes; shape (5, z, y, x)."""
    reference_hu: float
    centers: list[list[int]]
    """Voxels to crop around. Small regions have about as many as large ones."""


def synthesize_example(sources: dict[str, Source]) -> Example:
    weights = [PHANTOM_WEIGHT if name == "phantom" else 1 for name in sources]
    (source,) = random.choices(list(sources.values()), weights)
    positions_mm = draw_warp()
    patch, fluid, atelectasis = sample_with_effusions(source, positions_mm)
    vary_soft_tissue(patch, positions_mm, fluid)
    vary_aeration(patch, source.median_hu)
    opacity = paint_lesions(patch, positions_mm, atelectasis)
    volumes = torch.stack([patch.hu, patch.lung, opacity, fluid, patch.excluded])
    # As `tbpipe.imaging.chest_network` estimates it.
    smooth_hu = blur_in_plane(patch.hu[::2])
    aerated_hu = smooth_hu[(patch.lung[::2] > 0.5) & (smooth_hu < -400)][::7]
    reference_hu = float(aerated_hu.quantile(0.3)) if len(aerated_hu) else -850
    if draw_bernoulli(0.25):
        volumes = limit_field_of_view(volumes)
    centers = [[random.randrange(size) for size in PATCH_SHAPE] for _ in range(5)]
    for region, count in ((patch.lung, 12), (opacity, 10), (fluid, 14), (patch.abdomen, 5)):
        if len(indices := (region[::2, ::4, ::4] > 0.5).nonzero() * torch.tensor([2, 4, 4])):
            centers += indices[torch.randint(len(indices), (count,))].tolist()
    return Example(volumes, reference_hu, centers)


def draw_batch(pool: deque[Example], shape: Shape, batch_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return HU of shape (crop, z, y, x), the reference HU, and labels of shape (crop * z, channel, y, x)."""
    examples = random.choices(pool, k=batch_size)
    crops = torch.stack(
        [crop_and_resample(example.volumes, random.choice(example.centers), shape) for example in examples]
    )
    scans = map(simulate_scanner, crops[:, 0], [example.reference_hu for example in examples], strict=True)
    hu, references = zip(*scans, strict=True)
    return torch.stack(hu), torch.tensor(references), crops[:, 1:].transpose(1, 2).flatten(0, 1)


def compute_losses(logits: Tensor, labels: Tensor, hu: Tensor) -> Tensor:
    """Return cross-entropy plus batch Dice loss for each of `OUTPUTS`.

    `hu` has shape (slice, y, x), and the other arguments (slice, channel, y, x).
    """
    targets = (2 * labels[:, :-1] - 0.5).clamp(0, 1)
    weights = 1 - labels[:, -1:]
    # Ground glass is the commonest opacity and the hardest to see, but consolidation would dominate by volume.
    aerated_lung = targets[:, 0] * (hu < -400)
    opacity_weights = 0.6 + 2 * aerated_lung + 2.5 * targets[:, 1] * (hu < -600)
    weights = weights * torch.stack([torch.ones_like(hu), opacity_weights, 1 + 0.7 * targets[:, 2]], 1)
    axes = (0, 2, 3)
    cross_entropy = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none").mean(axes)
    probabilities = logits.sigmoid()
    overlap, total = ((weights * term).sum(axes) for term in (2 * probabilities * targets, probabilities + targets))
    dice = (overlap + 500) / (total + 500)
    return 3 * cross_entropy + 1 - dice


def train_network(network: ChestNetwork, sources: dict[str, Source], options: argparse.Namespace) -> None:
    """Train for `options.minutes`, with a learning rate that decays to 0, and save to `options.output_path`."""
    kernels = [parameter for parameter in network.parameters() if parameter.ndim == 4 and len(parameter) > len(OUTPUTS)]
    other_parameters = [
        parameter for parameter in network.parameters() if all(parameter is not kernel for kernel in kernels)
    ]
    optimizers = KernelMuon(kernels), torch.optim.AdamW(other_parameters, betas=(0.9, 0.99), weight_decay=0)
    pool = deque((synthesize_example(sources) for _ in range(8)), POOL_SIZE)
    start_time = time.monotonic()
    step = 0
    voxel_count = 0
    loss_sums = torch.zeros(len(OUTPUTS))
    while (elapsed := (time.monotonic() - start_time) / 60 / options.minutes) < 1:
        step += 1
        progress = options.start + (1 - options.start) * elapsed
        # The statistics of a few crops differ from those of a whole scan, so they are fixed for most of the training.
        network.train(progress < FIXED_STATISTICS_START)
        max_voxels = options.batch_voxels * (1 if progress < LARGE_BATCH_START else 2)
        shape = random.choice([shape for shape in CROP_SHAPES if max_voxels // prod(shape) in BATCH_SIZES])
        hu, reference_hu, labels = draw_batch(pool, shape, int(max_voxels / prod(shape)))
        voxel_count += hu.numel() // REUSE_COUNT
        while voxel_count > prod(PATCH_SHAPE):
            pool.append(synthesize_example(sources))
            voxel_count -= prod(PATCH_SHAPE)

        with torch.autocast("cuda", torch.bfloat16, enabled=hu.is_cuda):
            logits = network(hu, reference_hu)
        losses = compute_losses(logits.float(), labels, hu.flatten(0, 1))
        network.zero_grad()
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2)
        for optimizer, learning_rate in zip(optimizers, (5e-3, 8e-3), strict=True):
            optimizer.param_groups[0]["lr"] = learning_rate * min(step / 20, 1 - progress)
            optimizer.step()

        loss_sums += losses.detach()
        if step % 100 == 0:
            means = ", ".join(f"{name} {total / 100:.3f}" for name, total in zip(OUTPUTS, loss_sums, strict=True))
            print(f"step {step}, {time.monotonic() - start_time:.0f} s: {means}", flush=True)
            loss_sums.zero_()
            torch.save(network.state_dict(), options.output_path)
    torch.save(network.state_dict(), options.output_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources_path", type=Path)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--batch-voxels", type=float, default=4e5)
    parser.add_argument("--start", type=float, default=0, help="the fraction of the schedule to skip")
    parser.add_argument("--initial-weights", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random.seed(arguments.seed)
    torch.manual_seed(arguments.seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_default_device(device)
    network = ChestNetwork().to(memory_format=torch.channels_last)
    if arguments.initial_weights:
        network.load_state_dict(torch.load(arguments.initial_weights, device))
    train_network(network, load_sources(arguments.sources_path, device), arguments)


if __name__ == "__main__":
    main()
