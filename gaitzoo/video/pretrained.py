"""People's masks in any footage: DETR finds them now and then, and SAM 2.1 outlines them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, pairwise
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from gaitzoo.distributed import best_device
from gaitzoo.errors import WeightsError, explain_hub_error
from gaitzoo.video.boxes import Cutout, areas, match, overlaps, shared_areas

_CONFIDENCE, _SHORTEST_PERSON = 0.8, 32
#: Frames between detections with one person in view. More people cross, and need them oftener.
_LONGEST_GAP = 12
#: SAM's work grows with its picture, so it gets a small one that holds two people's crops.
_SHEET, _TILE = 448, 224
_STRIDE = 0.45  # Of a walker's height.
_MEAN, _SPREAD = np.array([[123.7, 116.3, 103.5], [58.4, 57.1, 57.4]], np.float32)


class PretrainedSegmenter:
    """A detector and SAM 2, from the Hub or from folders. They load when first needed.

    Args:
        detector: any of transformers' object detectors that has the label ``person``.
        side: the picture's longer side as the detector sees it. Raise it for distant people.
    """

    def __init__(
        self,
        detector: str = "facebook/detr-resnet-50",
        segmenter: str = "facebook/sam2.1-hiera-tiny",
        *,
        side: int = 640,
        device: str | None = None,
    ) -> None:
        self.names, self.side, self.device = (detector, segmenter), side, best_device(device)
        self._detector: Any = None

    def __repr__(self) -> str:
        return f"PretrainedSegmenter{(*self.names, self.side)}"

    def __call__(self, frames: Iterator[np.ndarray]) -> Iterator[list[Cutout]]:
        if (first := next(frames, None)) is None:
            return
        boxes, stretch = self.detect(first), [first]
        while more := list(islice(frames, max(_LONGEST_GAP // max(len(boxes), 1), 2))):
            stretch = [stretch[-1], *more]
            between = _carried(stretch, boxes, boxes := self.detect(stretch[-1]))
            yield from self.outline(stretch[:-1], between)
        yield from self.outline(stretch[-1:], [boxes])

    @torch.no_grad()
    def detect(self, image: np.ndarray) -> np.ndarray:
        """RGB ``[H, W, 3]`` -> people's boxes ``[N, 4]``."""
        self._load()
        size = {"shortest_edge": self.side, "longest_edge": self.side}
        fixed = getattr(self._processor.size, "height", None) is not None
        inputs = self._processor(image, return_tensors="pt", **({} if fixed else {"size": size}))
        outputs = self._detector(**inputs.to(self.device))
        (found,) = self._processor.post_process_object_detection(
            outputs, _CONFIDENCE, [image.shape[:2]]
        )
        names = self._detector.config.id2label
        people = [names.get(label) == "person" for label in found["labels"].tolist()]
        boxes, scores = (found[key].numpy(force=True)[people] for key in ("boxes", "scores"))
        boxes = boxes[np.argsort(-scores)].astype(float)
        repeated = np.tril(overlaps(boxes, boxes) > 0.7, -1).any(1)
        return boxes[~repeated & (boxes[:, 3] - boxes[:, 1] >= _SHORTEST_PERSON)]

    def outline(self, images: list[np.ndarray], boxes: list[np.ndarray]) -> list[list[Cutout]]:
        """Return a mask for each box of each image."""
        wanted = [(index, box) for index, own in enumerate(boxes) for box in _roomy(own)]
        masks: list[list[Cutout]] = [[] for _ in images]
        together = 2 if self.device.type == "cpu" else 32
        for start in range(0, len(wanted), together):
            some = wanted[start : start + together]
            windows = [_window(box) for _, box in some]
            crops = [_crop(images[i], window) for (i, _), window in zip(some, windows, strict=True)]
            prompts = [
                (box - np.tile(window[:2], 2)) * np.tile(_zoom(window), 2)
                for (_, box), window in zip(some, windows, strict=True)
            ]
            for (i, _), window, logits in zip(
                some, windows, self._sam(crops, prompts), strict=False
            ):
                masks[i].append(_pasted(logits, window, images[i].shape))
        return masks

    @torch.no_grad()
    def _sam(self, crops: list[np.ndarray], prompts: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Crops ``[_SHEET, _TILE, 3]`` with a box in each -> coarse logits for each."""
        odd = len(crops) % 2
        tiles = torch.from_numpy((np.stack(crops + crops[:odd]) - _MEAN) / _SPREAD)
        sheets = torch.cat([tiles[::2], tiles[1::2]], 2).permute(0, 3, 1, 2)
        boxes = torch.from_numpy(np.stack(prompts + prompts[:odd])).float().view(-1, 2, 4)
        boxes[:, 1, ::2] += _TILE
        logits: Tensor = self._segmenter(
            sheets.to(self.device), input_boxes=boxes.to(self.device), multimask_output=False
        ).pred_masks[:, :, 0]
        halves = logits.chunk(2, 3)
        own = torch.stack([halves[0][:, 0], halves[1][:, 1]], 1).flatten(0, 1)
        return iter(own.float().numpy(force=True))

    def _load(self) -> None:
        if self._detector is not None:
            return
        import transformers

        detector, segmenter = self.names
        with _loading(segmenter):
            config: Any = transformers.Sam2Config.from_pretrained(segmenter)
            config.prompt_encoder_config.image_size = _SHEET
            config.vision_config.backbone_feature_sizes = [[_SHEET // n] * 2 for n in (4, 8, 16)]
            sam: Any = transformers.Sam2Model.from_pretrained(segmenter, config=config)
            self._segmenter = sam.to(self.device)
        with _loading(detector):
            safely: dict[str, Any] = {"trust_remote_code": False}
            self._processor = transformers.AutoImageProcessor.from_pretrained(detector, **safely)
            found = transformers.AutoModelForObjectDetection.from_pretrained(detector, **safely)
            self._detector = found.to(self.device, memory_format=torch.channels_last)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Hide transformers' harmless remarks, and name the way round a failed download."""
    from transformers import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except OSError as error:
        raise WeightsError(
            f"cannot load {name}: {explain_hub_error(error.__cause__ or error)[:200]}. For a "
            "camera that does not move, --fixed-camera needs no download"
        ) from error
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _carried(images: list[np.ndarray], first: np.ndarray, last: np.ndarray) -> list[np.ndarray]:
    """Move boxes through all images but the last by optical flow, bending towards the last's."""
    if not len(first):
        return [first] * (len(images) - 1)
    flow, shrink = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST), 2
    greys = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[::shrink, ::shrink].copy() for image in images)
    path = [first]
    for before, after in pairwise(greys):
        motion, moved = flow.calc(before, after, None), path[-1].copy()  # type: ignore[call-overload]
        for box in moved:
            left, right = (np.interp([0.3, 0.7], [0, 1], box[::2]) / shrink).astype(int).clip(0)
            top, bottom = (np.interp([0.15, 0.5], [0, 1], box[1::2]) / shrink).astype(int).clip(0)
            if (chest := motion[top : bottom + 1, left : right + 1]).size:
                box += shrink * np.tile(np.median(chest, (0, 1)), 2)
        path.append(moved)
    drift, lasting = np.zeros_like(first), np.zeros(len(first), bool)
    apart = np.abs(path[-1][:, None] - last).mean(2) / (first[:, 3:] - first[:, 1:2])
    for row, column in match(apart, 0.1 + 0.02 * len(images)):
        drift[row], lasting[row] = last[column] - path[-1][row], True
    shares = np.linspace(0, 1, len(images))[:-1]
    return [(at + s * drift)[lasting | (s < 0.5)] for at, s in zip(path, shares, strict=False)]


def _roomy(boxes: np.ndarray) -> np.ndarray:
    """Leave room for a stride, which the detector may not have caught, where nobody is near."""
    wider = boxes.copy()
    room = (_STRIDE * (boxes[:, 3] - boxes[:, 1]) - (boxes[:, 2] - boxes[:, 0])).clip(min=0)
    wider[:, ::2] += room[:, None] * [-0.5, 0.5]
    crowded = (shared_areas(wider, boxes) > 0.05 * areas(boxes)).sum(1) > 1
    return np.where(crowded[:, None], boxes, wider)


def _window(box: np.ndarray) -> np.ndarray:
    """Return the whole pixels around a box that become its tile."""
    width, height = box[2:] - box[:2]
    half = np.array([max(1.15 * width, 0.4 * height), 1.08 * height]) / 2 + 1
    centre = (box[:2] + box[2:]) / 2
    return np.concatenate([centre - half, centre + half]).round().astype(int)


def _zoom(window: np.ndarray) -> np.ndarray:
    return np.array([_TILE, _SHEET]) / (window[2:] - window[:2])


def _crop(image: np.ndarray, window: np.ndarray) -> np.ndarray:
    size, centre = window[2:] - window[:2], (window[:2] + window[2:] - 1) / 2
    crop = cv2.getRectSubPix(image, size.tolist(), centre.tolist())
    how = cv2.INTER_AREA if size[1] > _SHEET else cv2.INTER_CUBIC
    return cv2.resize(crop, (_TILE, _SHEET), interpolation=how)


def _pasted(logits: np.ndarray, window: np.ndarray, shape: tuple[int, ...]) -> Cutout:
    """Bring a tile's logits back to the picture, without the specks that would widen its box."""
    left, top, right, bottom = window.tolist()
    mask = cv2.resize(logits, (right - left, bottom - top), interpolation=cv2.INTER_CUBIC) > 0
    mask = mask[max(-top, 0) : max(shape[0] - top, 0), max(-left, 0) : max(shape[1] - left, 0)]
    if not mask.any():
        return Cutout(0, 0, np.zeros((0, 0), bool))
    _, labels, facts, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    sizes = facts[:, cv2.CC_STAT_AREA] * (np.arange(len(facts)) > 0)
    return Cutout.of((sizes > 0.03 * sizes.max())[labels.astype(int)], max(left, 0), max(top, 0))
