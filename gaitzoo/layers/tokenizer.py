"""SilLang's Contour-Velocity Tokenizer."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitzoo.layers.frames import fit_frames, to_unit_range
from gaitzoo.layers.window_block import mlp


def silhouette_maps(clips: Tensor) -> Tensor:
    """``[..., T, H, W]`` -> boolean silhouette, contour and velocity maps ``[..., T, 3, H, W]``.

    The contour is the body's pixels that have a background 4-neighbour; outside the frame is
    background. Velocity is contour that the previous frame lacked, and empty on the first frame.
    """
    body = to_unit_range(clips) > 0.5
    around = F.pad(body, (1, 1, 1, 1))
    inside = (
        around[..., :-2, 1:-1]
        & around[..., 2:, 1:-1]
        & around[..., 1:-1, :-2]
        & around[..., 1:-1, 2:]
    )
    contour = body & ~inside
    previous = (torch.arange(clips.shape[-3], device=clips.device) - 1).clamp(min=0)
    return torch.stack([body, contour, contour & ~contour.index_select(-3, previous)], -3)


class ContourVelocityTokenizer(nn.Module):
    """Turn each frame into one input embedding for a language model (equation 7).

    Args:
        dim: the language model's width.
        size: the frame's height and width; clips are cut or padded to that width.
        vocabulary: the maps' height and width, if frames are to be shrunk first (Table 7).
        velocity: use the velocity map as well as the contour (Table 5).
        expand_align: learn coefficients and an MLP, or else project at random (Table 5).
    """

    fitted: Tensor

    def __init__(
        self,
        dim: int,
        *,
        size: tuple[int, int] = (64, 44),
        vocabulary: tuple[int, int] | None = None,
        velocity: bool = True,
        expand_align: bool = True,
    ) -> None:
        super().__init__()
        self.size, self.vocabulary, self.kinds = size, vocabulary or size, 1 + velocity
        tokens = self.kinds * self.vocabulary[0] * self.vocabulary[1]
        self.coefficients = (
            nn.Parameter(torch.ones(self.kinds, *self.vocabulary)) if expand_align else None
        )
        # The last bias keeps a blank frame's embedding off zero, where RMSNorm's gradient explodes.
        self.expand = (
            mlp(tokens, dim, dim) if expand_align else nn.Linear(tokens, dim).requires_grad_(False)
        )
        self.register_buffer("fitted", torch.tensor(not expand_align))

    def maps(self, clips: Tensor) -> Tensor:
        """``[B, T, H, W]`` -> ``silhouette_maps`` at the vocabulary's size, ``[B, T, 3, h, w]``."""
        clips = fit_frames(clips, self.size)
        if self.vocabulary != self.size:
            frames = F.adaptive_avg_pool2d(
                to_unit_range(clips).flatten(0, 1)[:, None], self.vocabulary
            )
            clips = frames.reshape(*clips.shape[:2], *self.vocabulary)
        return silhouette_maps(clips)

    def forward(self, clips: Tensor) -> Tensor:
        """``[B, T, H, W]`` -> ``[B, T, dim]``."""
        return self.embed_maps(self.maps(clips))

    def embed_maps(self, maps: Tensor) -> Tensor:
        """Expand and align: ``[..., 3, h, w]`` -> ``[..., dim]``."""
        tokens = maps[..., 1 : 1 + self.kinds, :, :].to(next(self.expand.parameters()).dtype)
        if self.coefficients is not None:
            tokens = tokens * self.coefficients
        return self.expand(tokens.flatten(-3))

    @torch.no_grad()
    def frequencies(self, clips: Iterable[Tensor]) -> Tensor:
        """Return each token's firing rate, ``[3, h, w]``, in one pass over clips ``[T, H, W]``."""
        counts, frames = torch.zeros(3, *self.vocabulary, dtype=torch.long), 0
        for clip in clips:
            counts += self.maps(torch.as_tensor(clip)[None])[0].sum(0).cpu()
            frames += len(clip)
        if not counts.any():
            raise ValueError(
                "no silhouettes to count: expected clips [T, H, W] of 0..255 uint8 or 0..1 floats"
            )
        return counts / frames

    @torch.no_grad()
    def fit(self, clips: Iterable[Tensor], *, cap: float = 20.0) -> Tensor:
        """Start each coefficient at the mean contour frequency over its token's frequency.

        ``cap`` bounds the coefficients of tokens that hardly ever fire. Returns ``frequencies``.
        """
        frequencies = self.frequencies(clips)
        if self.coefficients is not None:
            ratios = frequencies[1].mean() / frequencies[1 : 1 + self.kinds]
            self.coefficients.copy_(ratios.clamp(max=cap))
        self.fitted.fill_(True)
        return frequencies
