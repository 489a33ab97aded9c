"""Running an exported model with ONNX Runtime."""

import json
from pathlib import Path

import torch
import xxhash
from torch import Tensor

from gaitzoo.errors import ExportError, explain, needs_extra
from gaitzoo.files import StrPath, check_version
from gaitzoo.layers.frames import fit_frames, to_unit_range
from gaitzoo.provenance import Provenance

FORMAT_VERSION = 1
METADATA_KEY, INPUT, OUTPUT = "gaitzoo", "clips", "embeddings"


class OnnxModel:
    """A file from ``export_onnx``, on the CPU. ``embed`` and ``evaluate`` take it as a model."""

    def __init__(self, path: StrPath) -> None:
        with needs_extra("export"):
            import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        try:
            self.session = onnxruntime.InferenceSession(
                Path(path), options, ["CPUExecutionProvider"]
            )
            facts = json.loads(
                self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}")
            )
            check_version(facts, FORMAT_VERSION)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ExportError(f"cannot use {path}: {explain(error)}") from error
        self.name: str | None = facts["architecture"]
        self.input_size: tuple[int, int] = tuple(facts["input_size"])
        self.embedding_shape: tuple[int, int] = tuple(facts["embedding_shape"])
        self.provenance = Provenance(**facts["provenance"])
        self.fingerprint = xxhash.xxh3_128_hexdigest(Path(path).read_bytes())

    def __call__(self, clips: Tensor) -> Tensor:
        """Unpadded ``[B, T, H, W]`` -> ``[B, P, D]``."""
        frames = to_unit_range(fit_frames(clips, self.input_size)).contiguous()
        return torch.from_numpy(self.session.run([OUTPUT], {INPUT: frames.numpy(force=True)})[0])


def load_onnx(path: StrPath) -> OnnxModel:
    """Open a file that ``export_onnx`` wrote."""
    return OnnxModel(path)
