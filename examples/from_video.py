"""From a video of one walker to masks, and from the masks to an embedding.

python examples/from_video.py walk.mp4 --out walk    # walk/masks/*.png and walk/embedding.npz

DETR finds the person and SAM 2.1 outlines them. Both are downloaded on first use (320 MB).
"""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import torch
import transformers
from PIL import Image
from torchvision.ops import box_area, box_iou
from tqdm import tqdm
from transformers import AutoImageProcessor, AutoModelForObjectDetection, Sam2Model, Sam2Processor

import gaitzoo
from gaitzoo.errors import GaitzooError, explain

DETECTOR, SEGMENTER = "facebook/detr-resnet-50", "facebook/sam2.1-hiera-tiny"
CONFIDENCE = 0.7
OVERLAP = 0.4  # A box that overlaps the last one less than this is somebody else.
PATIENCE = 12  # Frames without the walker, after which whoever appears there may be another person.
# SAM always works on 1024 x 1024 pixels, so one pass can take the crops of several frames.
TILE_WIDTH, TILE_HEIGHT, COLUMNS, ROWS = 341, 512, 3, 2

Box = torch.Tensor  # Left, top, right, bottom.
Detect = Callable[[Image.Image, int], torch.Tensor]


class Sighting(NamedTuple):
    number: int
    frame: Image.Image
    box: Box


def read_video(path: Path) -> Iterator[tuple[int, Image.Image]]:
    """Yield numbered frames, thinned to about the 25 a second that gait models are trained on."""
    video = cv2.VideoCapture(str(path))
    if not video.isOpened():
        raise ValueError(f"{path} is not a video that OpenCV can read")
    every = max(round(video.get(cv2.CAP_PROP_FPS) / 25), 1)
    with tqdm(total=max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), 0), unit="frame") as bar:
        for number in count():
            more, pixels = video.read()
            if not more:
                return
            if number % every == 0:
                yield number, Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
            bar.update()


def follow(frames: Iterable[tuple[int, Image.Image]], detect: Detect) -> Iterator[Sighting]:
    """Pick the largest person in the first frame that shows any, and keep to them."""
    box, missed = None, 0
    for number, frame in frames:
        if box is None:
            if len(boxes := detect(frame, 800)):
                box = boxes[box_area(boxes).argmax()]
                yield Sighting(number, frame, box)
            continue
        # Looking only around the last box is faster, and shows a distant walker larger.
        window = surroundings(box, margin=1.6, aspect=1)
        boxes = detect(frame.crop(window), 320) + torch.tensor(window[:2] * 2)
        overlaps = box_iou(boxes, box[None])[:, 0]
        if len(boxes) and overlaps.max() >= OVERLAP:
            box, missed = boxes[overlaps.argmax()], 0
            yield Sighting(number, frame, box)
        elif (missed := missed + 1) > PATIENCE:
            tqdm.write(f"lost the walker, so stopping at frame {number}", sys.stderr)
            return


def surroundings(box: Box, margin: float, aspect: float) -> tuple[int, int, int, int]:
    """Return a window of this width over height, ``margin`` times as large as the box."""
    left, top, right, bottom = box.tolist()
    half_height = margin * max(bottom - top, (right - left) / aspect) / 2
    x, y, half_width = (left + right) / 2, (top + bottom) / 2, half_height * aspect
    return (
        round(x - half_width),
        round(y - half_height),
        round(x + half_width),
        round(y + half_height),
    )


class Detector:
    """Finds people: an image, and the size to see it at, to boxes ``[N, 4]``."""

    def __init__(self, device: torch.device) -> None:
        self.processor = AutoImageProcessor.from_pretrained(DETECTOR)
        self.model = AutoModelForObjectDetection.from_pretrained(DETECTOR).to(device)

    @torch.no_grad()
    def __call__(self, image: Image.Image, side: int) -> torch.Tensor:
        size = {"shortest_edge": side, "longest_edge": side}
        inputs = self.processor(image, size=size, return_tensors="pt").to(self.model.device)
        (found,) = self.processor.post_process_object_detection(
            self.model(**inputs), CONFIDENCE, [(image.height, image.width)]
        )
        return found["boxes"][found["labels"] == self.model.config.label2id["person"]].cpu()


class Segmenter:
    """Outlines the person of each sighting, as a mask of the frame's size."""

    def __init__(self, device: torch.device) -> None:
        self.processor = Sam2Processor.from_pretrained(SEGMENTER)
        self.model = Sam2Model.from_pretrained(SEGMENTER).to(device)

    @torch.no_grad()
    def __call__(self, sightings: list[Sighting]) -> Iterator[Image.Image]:
        sheet, placings, prompts = Image.new("RGB", (1024, 1024)), [], []
        for index, (_, frame, box) in enumerate(sightings):
            window = surroundings(box, margin=1.1, aspect=TILE_WIDTH / TILE_HEIGHT)
            x, y = index % COLUMNS * TILE_WIDTH, index // COLUMNS * TILE_HEIGHT
            crop = frame.crop(window)
            sheet.paste(crop.resize((TILE_WIDTH, TILE_HEIGHT)), (x, y))
            zoom = torch.tensor([TILE_WIDTH / crop.width, TILE_HEIGHT / crop.height] * 2)
            prompts.append(
                ((box - torch.tensor(window[:2] * 2)) * zoom + torch.tensor([x, y] * 2)).tolist()
            )
            placings.append((x, y, window, crop.size))
        inputs = self.processor(sheet, input_boxes=[prompts], return_tensors="pt")
        coarse = self.model(**inputs.to(self.model.device), multimask_output=False).pred_masks
        (fine,) = self.processor.post_process_masks(coarse.cpu(), [(1024, 1024)], binarize=False)
        for sighting, logits, (x, y, window, size) in zip(
            sightings, fine[:, 0], placings, strict=True
        ):
            tile = cv2.resize(logits[y : y + TILE_HEIGHT, x : x + TILE_WIDTH].numpy(), size)
            mask = Image.new("1", sighting.frame.size)
            mask.paste(Image.fromarray(tile > 0), window[:2])
            yield mask


def write_masks(video: Path, folder: Path, device: torch.device) -> int:
    """Write a mask for each frame that shows the walker, and return how many."""
    transformers.logging.set_verbosity_error()  # Both models load with harmless remarks.
    transformers.logging.disable_progress_bar()
    frames, written = read_video(video), 0
    sightings, segment = follow(frames, Detector(device)), Segmenter(device)
    while some := list(islice(sightings, COLUMNS * ROWS)):
        folder.mkdir(parents=True, exist_ok=True)
        for sighting, mask in zip(some, segment(some), strict=True):
            mask.save(folder / f"{sighting.number:05}.png")
        written += len(some)
    return written


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("video", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--model", default="gat_nano.synth", help="any weights for create_model")
    args = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    masks, saved = args.out / "masks", args.out / "embedding.npz"
    if not args.video.is_file():
        raise ValueError(f"there is no file {args.video}")
    if masks.exists() or saved.exists():
        raise ValueError(f"{args.out} holds an earlier result; choose a new --out")

    model = gaitzoo.create_model(args.model, pretrained=True).to(device)
    if not (frames := write_masks(args.video, masks, device)):
        raise ValueError(f"found nobody in {args.video}")
    result = gaitzoo.inference.embed_paths(model, [masks])
    result.save(saved)
    print(f"{masks}: {frames} masks", *result.omissions.lines(), sep="\n")
    print(f"{saved}: embeddings {list(result.embeddings.shape)}")
    if frames < 25:
        print("that is under one stride, so expect a poor match", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (GaitzooError, OSError, ValueError) as error:
        sys.exit(f"error: {explain(error)}")
