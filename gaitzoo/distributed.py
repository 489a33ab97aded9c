"""Working as one of several processes under ``torchrun``. Alone, all of this does nothing."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from gaitzoo.errors import RankError


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def best_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device, or this process's accelerator, or the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = torch.device(name or accelerator or "cpu")
    except RuntimeError:
        raise ValueError(f"unknown device {name!r}; try cpu, cuda or mps") from None
    if device.type != "cpu" and (accelerator is None or accelerator.type != device.type):
        raise ValueError(f"this machine has no {device.type} device")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return device


@contextmanager
def launched(device: torch.device) -> Iterator[None]:
    """Join the process group if a launcher started us and nobody has joined yet."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    use_nccl = device.type == "cuda" and dist.is_nccl_available()
    dist.init_process_group("cpu:gloo,cuda:nccl" if use_nccl else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()
        # gloo's threads free their last tensors late, and abort the process if Python is exiting.
        time.sleep(0.2)


def gather_objects[T](value: T) -> list[T]:
    """Return every rank's value, in rank order."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


@contextmanager
def together() -> Iterator[None]:
    """If the body fails on any rank, raise that error on all, so that none is left waiting."""
    try:
        yield
    except Exception as error:
        gather_objects(f"{type(error).__name__}: {error}")
        raise
    for failed, message in enumerate(gather_objects("")):
        if message:
            raise RankError(f"rank {failed} failed with {message}")


def gather_batch(x: Tensor) -> Tensor:
    """Join all ranks' ``[B, ...]`` into ``[ranks B, ...]``, with gradients flowing back to each."""
    if world_size() == 1:
        return x
    from torch.distributed._functional_collectives import all_gather_tensor_autograd, wait_tensor

    joined = wait_tensor(all_gather_tensor_autograd(x.contiguous(), 0, dist.group.WORLD))  # type: ignore[arg-type]
    if joined.requires_grad:  # torch 2.11 cannot scatter a strided gradient.
        joined.register_hook(Tensor.contiguous)
    return joined
