"""Exporting to ONNX, with the proof that the file is right."""

import json
import logging
import math
import warnings
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from gaitzoo.data.sources import ClipSource, split_clips
from gaitzoo.errors import ExportError, explain, needs_extra
from gaitzoo.files import StrPath, atomic_file
from gaitzoo.layers.frames import fit_frames
from gaitzoo.models import GaitModel
from gaitzoo.runtime.embedder import preprocessing_for
from gaitzoo.runtime.onnx.session import FORMAT_VERSION, INPUT, METADATA_KEY, OUTPUT, OnnxModel
from gaitzoo.runtime.rewrite import Rewriter
from gaitzoo.runtime.snapshot import snapshot
from gaitzoo.runtime.twins import Target
from gaitzoo.zoo.edits import edits
from gaitzoo.zoo.folder import current_provenance
from gaitzoo.zoo.tensors import check_finite, unwrap

if TYPE_CHECKING:
    import onnx

_TRACED = (2, 18)
#: Batch sizes and lengths that the trace never saw: short, at and beside every window's edge.
_CHECKED = [(1, 1), (3, 2), (1, 3), (1, 4), (3, 5), (1, 8), (1, 13), (1, 24)]
_FLOAT_TOLERANCE, _INT8_TOLERANCE = 1e-4, 0.25
_MAX_CALIBRATION = 32
_MAX_BYTES = 2**31 - 2**24


def export_onnx(
    model: nn.Module, path: StrPath, calibration: Iterable[ClipSource] | None = None
) -> float:
    """Write an ONNX file from ``clips`` ``[B, T, 64, W]`` in 0..1 to ``embeddings`` ``[B, P, D]``.

    B and T are free, and a batch has no padding. The file is kept only if it agrees with PyTorch
    at sizes that the trace never saw. Returns the largest relative L2 error of that check.

    Args:
        calibration: typical clips, as for ``read_clip``, to write int8. Up to 32 are used, evenly
            spaced.
    """
    with needs_extra("export"):
        import onnx
        import onnxscript  # noqa: F401

        from gaitzoo.runtime.onnx.quantisation import quantise

    _check_exportable(model := unwrap(model))
    model = snapshot(model).eval()
    clips = None if calibration is None else calibration_clips(calibration, model)
    graph = _trace(model)
    onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(_facts(model, clips is not None))})
    with atomic_file(path) as scratch, TemporaryDirectory() as folder:
        exact = scratch if clips is None else Path(folder, "float32.onnx")
        onnx.save(graph, exact, "protobuf")
        del graph
        random = torch.Generator().manual_seed(0)
        noise = [
            torch.rand(*size, *model.frame_shape, generator=random).round() for size in _CHECKED
        ]
        error = _check(model, exact, noise, _FLOAT_TOLERANCE)
        if clips is None:
            return error
        quantise(exact, scratch, clips)
        walks = [
            clips[index % len(clips)][None, :length].repeat_interleave(batch, 0)
            for index, (batch, length) in enumerate(_CHECKED)
        ]
        return _check(model, scratch, walks, _INT8_TOLERANCE)


def _check_exportable(model: GaitModel) -> None:
    check_finite(model.state_dict(), "the model")
    tensors = list(model.parameters())
    if any(tensor.dtype != torch.float32 or not tensor.is_cpu for tensor in tensors):
        raise ExportError("export needs a float32 model on the CPU; call model.cpu().float() first")
    size = sum(tensor.nbytes for tensor in tensors) - sum(
        p.nbytes for p in model.get_classifier().parameters()
    )
    if size > _MAX_BYTES:
        raise ExportError(
            f"the weights take {size / 2**30:.1f} GiB, and one ONNX file holds under 2"
        )


def calibration_clips(given: Iterable[ClipSource], model: GaitModel) -> list[Tensor]:
    if not (sources := list(split_clips(given, model.in_chans))):
        raise ValueError("calibration needs at least one clip")
    spaced = sources[:: math.ceil(len(sources) / _MAX_CALIBRATION)]
    clips = (torch.from_numpy(preprocessing_for(model).read(source)) for source in spaced)
    return [fit_frames(clip[None], model.input_size, model.in_chans)[0] / 255 for clip in clips]


def _trace(model: GaitModel) -> "onnx.ModelProto":
    free = torch.export.Dim.DYNAMIC
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                Rewriter(Target(torch.device("cpu"), torch.float32, exporting=True))(model),
                (torch.zeros(*_TRACED, *model.frame_shape),),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: free, 1: free},),
                verbose=False,
            )
    except Exception as error:  # The exporter's errors share no base class.
        reason = explain(error.__cause__ or error)[:300]
        raise ExportError(f"{model.name} cannot be traced: {reason}") from error
    finally:
        exporter_log.setLevel(level)
    assert program is not None
    graph = program.model_proto
    for item in [*graph.graph.node, *graph.graph.value_info, graph.graph]:
        del item.metadata_props[:]  # Stack traces, with this machine's paths in them.
    return graph


def _facts(model: GaitModel, quantised: bool) -> dict[str, object]:
    provenance = current_provenance(model, model.state_dict())
    if edits(model):  # Its scores were earned by another model.
        provenance = provenance.inherited().with_options(fingerprint=provenance.fingerprint)
    return {
        "format_version": FORMAT_VERSION,
        "architecture": model.name,
        "input_size": model.input_size,
        "in_chans": model.in_chans,
        "input_range": [0, 1],
        "embedding_shape": model.embedding_shape,
        "provenance": provenance.to_dict(),
        "options": model.embedding_options(),
        "quantised": quantised,
    }


@torch.no_grad()
def _check(model: GaitModel, path: Path, batches: list[Tensor], tolerance: float) -> float:
    exported, worst = OnnxModel(path), 0.0
    for clips in batches:
        size, expected = f"{len(clips)} clip(s) of {clips.shape[1]} frame(s)", model(clips)
        try:
            error = float((exported(clips) - expected).norm() / expected.norm())
        except Exception as failure:
            raise ExportError(
                f"the export of {model.name} fails on {size}: {explain(failure)[:300]}"
            ) from failure
        if not error <= tolerance:
            raise ExportError(
                f"the export of {model.name} is off by {error:.2g} on {size}, above {tolerance}"
            )
        worst = max(worst, error)
    return worst
