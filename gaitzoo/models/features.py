"""A model cut down to its feature maps, as timm's ``features_only`` gives."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gaitzoo.layers import Stack
from gaitzoo.models.backbone import Backbone, Lengths
from gaitzoo.models.stock import evaluating


class FeatureExtractor(Backbone):
    """Clips to the outputs of chosen stages. It shares those, and holds nothing after the last.

    Attributes:
        feature_info: timm's, with ``channels()``, ``reduction()`` and ``module_name()``.
            ``get("temporal_stride")`` gives the input frames to each output frame.
    """

    def __init__(self, model: Backbone, out_indices: Sequence[int] | None = None) -> None:
        from timm.models import FeatureInfo

        super().__init__()
        self.input_size, self.in_chans = model.input_size, model.in_chans
        self.frame_rule, every = model.frame_rule, range(len(model.stages))
        chosen = every if out_indices is None else out_indices
        if not chosen or not all(-len(every) <= index < len(every) for index in chosen):
            raise ValueError(f"out_indices must lie from 0 to {every[-1]}, got {out_indices}")
        self.out_indices = tuple(every[index] for index in chosen)
        self.stages = Stack(*list(model.stages)[: max(self.out_indices) + 1])
        self.feature_info = FeatureInfo(self._describe(), self.out_indices)
        self.train(model.training)

    def forward(self, clips: Tensor, lengths: Lengths = None) -> list[Tensor]:
        """``[B, T, H, W]`` -> channels-last maps ``[B, T', H', W', C]``."""
        outputs = list(self.stages.outputs(*self.enter(clips, lengths)))
        return [outputs[index] for index in self.out_indices]

    @torch.no_grad()
    def _describe(self) -> list[dict[str, int | str]]:
        clip = next(self.parameters()).new_zeros(1, 3, *self.frame_shape)
        with evaluating(self):
            outputs = list(self.stages.outputs(*self.enter(clip, None)))
        stages, reduction = [], 1
        for index, output in enumerate(outputs):
            # GaitGL's last stage stacks two maps, which adds rows but no detail.
            reduction = max(reduction, round(self.input_size[0] / output.shape[2]))
            stages.append(
                {
                    "num_chs": output.shape[-1],
                    "reduction": reduction,
                    "module": f"stages.{index}",
                    "temporal_stride": Stack(*list(self.stages)[: index + 1]).temporal_stride,
                }
            )
        return stages  # type: ignore[return-value]
