"""Pictures of clips, tokens and scores. Each function returns a matplotlib figure."""

import warnings
from collections.abc import Iterable

import torch
from torch import Tensor

from gaitzoo.data.clip import read_clip
from gaitzoo.data.sources import ClipSource
from gaitzoo.errors import needs_extra
from gaitzoo.evaluation import Report
from gaitzoo.files import StrPath, atomic_file
from gaitzoo.layers import ContourVelocityTokenizer, silhouette_maps
from gaitzoo.layers.frames import fit_frames
from gaitzoo.models import SilLang

with needs_extra("plot"):
    from matplotlib.figure import Figure

_KINDS = ("silhouette", "contour", "velocity")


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


def save(figure: Figure, path: StrPath) -> None:
    """Write a figure in the format that the path's suffix names."""
    with atomic_file(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Vocabularies span many scripts.
        figure.savefig(scratch, dpi=110)
