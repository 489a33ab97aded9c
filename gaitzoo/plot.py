"""Pictures of clips, tokens and scores. Each function returns a matplotlib figure."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gaitzoo.data.clip import read_clip
from gaitzoo.data.sources import ClipSource
from gaitzoo.errors import needs_extra
from gaitzoo.evaluation import Report
from gaitzoo.files import StrPath, atomic_file
from gaitzoo.inference import saliency
from gaitzoo.layers import ContourVelocityTokenizer, silhouette_maps
from gaitzoo.layers.frames import fit_frames
from gaitzoo.models import SilLang

with needs_extra("plot"):
    from matplotlib.figure import Figure

_KINDS = ("silhouette", "contour", "velocity")
_MOST_NAMES = 100


def strip(clip: ClipSource, frames: int = 12) -> Figure:
    """Show consecutive frames from a clip's middle, above their contour and velocity maps."""
    maps = silhouette_maps(fit_frames(read_clip(clip)[None], (64, 44))[0])
    maps = maps[max(len(maps) - frames, 0) // 2 :][:frames]
    figure = Figure((0.8 * len(maps) + 0.5, 3.7), layout="constrained")
    for axes, kind, row in zip(figure.subplots(3), _KINDS, maps.unbind(1), strict=True):
        axes.imshow(torch.cat(list(row), 1), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set(ylabel=kind, xticks=[], yticks=[])
    return figure


def token_frequencies(clips: Iterable[ClipSource]) -> Figure:
    """SilLang's Figure 6: how often each token fires, all on the contour's scale."""
    frequencies = ContourVelocityTokenizer(1).frequencies(map(read_clip, clips))
    figure = Figure((7.5, 3.6), layout="constrained")
    panels = figure.subplots(1, 3)
    for axes, kind, frequency in zip(panels, _KINDS, frequencies, strict=True):
        image = axes.imshow(frequency, cmap="inferno", vmin=0, vmax=float(frequencies[1].max()))
        axes.set(title=f"{kind}: {frequency.mean():.1%}", xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, label="share of frames", extend="max")
    return figure


@torch.no_grad()
def vocabulary(model: SilLang, clips: Iterable[ClipSource], every: int = 4) -> Figure:
    """SilLang's Figure 8: the word nearest to every ``every``-th contour token, on its heat map."""
    tokenizer = model.tokenizer
    frequency = tokenizer.frequencies(map(read_clip, clips))[1]
    first = every // 2
    rows, columns = (frequency[first::every, first::every] > 0.01).nonzero().T * every + first
    # The last of these frames is blank; what a token adds to it is that token's embedding.
    maps = torch.zeros(len(rows) + 1, 3, *frequency.shape, device=tokenizer.fitted.device)
    maps[torch.arange(len(rows)), 1, rows, columns] = 1
    embeddings: Tensor = tokenizer.embed_maps(maps)
    words = model.language.nearest_words(embeddings[:-1] - embeddings[-1])

    figure = Figure((8, 11), layout="constrained")
    axes = figure.subplots()
    axes.imshow(frequency, cmap="Oranges", vmin=0, vmax=1.5 * float(frequency.max()))
    axes.set(title="the nearest word to each contour token", xticks=[], yticks=[])
    for word, row, column in zip(words, rows.tolist(), columns.tolist(), strict=True):
        axes.text(
            column,
            row,
            word.strip()[:10],
            ha="center",
            va="center",
            size=8,
            rotation=20,
            parse_math=False,
        )
    return figure


def cmc(report: Report) -> Figure:
    """Draw each task's share of probes matched within a rank."""
    if not report.cmc:
        raise ValueError(f"the {report.protocol} protocol gives no scores to draw")
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    for task, curve in report.cmc.items():
        axes.plot(range(1, len(curve) + 1), curve, marker=".", label=task)
    axes.set(
        xlabel="rank",
        ylabel="matched (%)",
        ylim=(0, 101),
        xticks=[1, 5, 10, 15, 20],
        title=report.title,
    )
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure


def heat_map(
    model: nn.Module,
    clip: ClipSource,
    against: ClipSource | None = None,
    label: str | None = None,
    frames: int = 12,
) -> Figure:
    """Show ``inference.saliency`` on some frames, above each frame's share of it."""
    walk, heat = saliency(model, clip, against, label)
    shown = torch.linspace(0, len(walk) - 1, min(frames, len(walk))).round().long()
    figure = Figure((0.8 * len(shown) + 0.5, 2.6), layout="constrained")
    pictures, timeline = figure.subplots(2, height_ratios=(1, 1))
    bodies = walk.reshape(*heat.shape, -1).amax(3)
    pictures.imshow(torch.cat(list(bodies[shown]), 1), cmap="gray", vmin=0, vmax=400)
    strip = torch.cat(list(heat[shown]), 1) / heat[shown].max().clamp(min=1e-30)
    pictures.imshow(strip, cmap="inferno", alpha=0.85 * strip.sqrt().numpy(), vmin=0, vmax=1)
    pictures.set(yticks=[])
    pictures.set_xticks((torch.arange(len(shown)) + 0.5) * heat.shape[2], shown.tolist())
    shares = 100 * heat.sum((1, 2)) / heat.sum().clamp(min=1e-30)
    timeline.bar(range(len(heat)), shares.tolist())
    timeline.set(xlabel="frame", ylabel="share (%)")
    return figure


def embedding_map(embeddings: Tensor, labels: Sequence[str] | Sequence[float]) -> Figure:
    """Lay embeddings ``[N, P, D]`` out by t-SNE, coloured by person, class or number."""
    from sklearn.manifold import TSNE

    if len(embeddings) != len(labels) or len(labels) < 4:
        raise ValueError(f"expected a label for each of 4 or more embeddings, got {len(labels)}")
    layout = TSNE(perplexity=min(30, (len(labels) - 1) / 3), random_state=0)
    points = layout.fit_transform(torch.as_tensor(embeddings).flatten(1).float().numpy(force=True))
    figure, values = Figure((7, 6), layout="constrained"), np.array(labels)
    axes = figure.subplots()
    axes.set(xticks=[], yticks=[])
    if values.dtype.kind == "f":
        figure.colorbar(axes.scatter(points[:, 0], points[:, 1], c=values, s=14))
        return figure
    names, codes = np.unique(values, return_inverse=True)
    axes.scatter(points[:, 0], points[:, 1], c=codes % 20, cmap="tab20", vmin=0, vmax=19, s=14)
    for code, name in enumerate(names if len(names) <= _MOST_NAMES else ()):
        own = points[codes == code]
        middle = own[np.abs(own - np.median(own, 0)).sum(1).argmin()]
        axes.text(middle[0], middle[1], str(name), size=9, parse_math=False)
    return figure


def save(figure: Figure, path: StrPath) -> None:
    """Write a figure in the format that the path's suffix names."""
    with atomic_file(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Vocabularies span many scripts.
        figure.savefig(scratch, dpi=110)
