"""Running an exported model with ONNX Runtime."""

import json
from typing import Any

import torch
import xxhash
from torch import Tensor

from gaitzoo.errors import ClipError, ExportError, needs_extra
from gaitzoo.files import StrPath, as_path, check_version, explain_unreadable
from gaitzoo.layers.frames import fit_frames, to_unit_range
from gaitzoo.provenance import Provenance

FORMAT_VERSION = 2
METADATA_KEY, INPUT, OUTPUT = "gaitzoo", "clips", "embeddings"
#: An exported graph takes a clip whole, so its memory grows with the length.
MAX_FRAMES = 2048


class OnnxModel:
    """A file from ``export_onnx``, on the CPU. ``embed`` and ``evaluate`` take it as a model."""

    def __init__(self, path: StrPath) -> None:
        with needs_extra("export"):
            import onnxruntime

        path = as_path(path)
        self.path = path.absolute()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            facts = json.loads(
                self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}")
            )
            check_version(facts, FORMAT_VERSION)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ExportError(f"cannot use {path}: {explain_unreadable(path, error)}") from error
        self.name: str | None = facts["architecture"]
        self.input_size: tuple[int, int] = tuple(facts["input_size"])
        self.in_chans: int = facts.get("in_chans", 1)
        self.embedding_shape: tuple[int, int] = tuple(facts["embedding_shape"])
        self.provenance = Provenance(**facts["provenance"])
        content = path.read_bytes()
        self.file_hash = xxhash.xxh3_128_hexdigest(content)
        # Format 1 has neither field. In float32, the file stands for the weights that it came from.
        self.quantised: bool = facts.get("quantised", b"DequantizeLinear" in content)
        self.options: dict[str, Any] | None = facts.get("options")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    def __call__(self, clips: Tensor) -> Tensor:
        """Unpadded ``[B, T, H, W]`` -> ``[B, P, D]``."""
        if clips.shape[1] > MAX_FRAMES:
            raise ClipError(
                f"an ONNX model takes at most {MAX_FRAMES:,} frames, and this clip has "
                f"{clips.shape[1]:,}; cut it, or use the PyTorch model, which has no such limit"
            )
        fitted = fit_frames(clips, self.input_size, self.in_chans)
        frames = to_unit_range(fitted.flatten(3)).reshape(fitted.shape).contiguous()
        return torch.from_numpy(self.session.run([OUTPUT], {INPUT: frames.numpy(force=True)})[0])


def load_onnx(path: StrPath) -> OnnxModel:
    """Open a file that ``export_onnx`` wrote."""
    return OnnxModel(path)
