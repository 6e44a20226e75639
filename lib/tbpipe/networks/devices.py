"""Selecting the device and the precision of training."""

from pathlib import Path

import torch

from tbpipe.allocation import acquire_gpu
from tbpipe.errors import InputError

CPU = torch.device("cpu")


def select_device(gpu: bool, lock_directory: Path | None = None) -> torch.device:
    """Return the CPU or a GPU. With `lock_directory`, wait for a GPU that no other process has locked there."""
    if not gpu:
        return CPU
    if not torch.cuda.is_available():
        raise InputError(
            "This job is meant for a GPU, but torch finds none. Run it where there is one, with a CUDA build of "
            "torch, or set `gpu: false` in config/config.yaml."
        )
    # Features and predictions are exact float32, so TF32 is disabled.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    if lock_directory:
        torch.cuda.set_device(acquire_gpu(torch.cuda.device_count(), lock_directory))
    return torch.device("cuda")


def get_training_dtype(device: torch.device) -> torch.dtype:
    """Return the narrowest dtype that `device` supports natively. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
