"""Footage to names on rendered scenes in which three people cross.

python -m tests.benchmarks.video cmu-walk --scenes 20
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import gaitzoo
from gaitzoo.cli.shared import DEFAULT_MODEL
from gaitzoo.inference.naming import name_tracks
from gaitzoo.synth import Walker, read_strides
from gaitzoo.synth.body import skin
from gaitzoo.synth.camera import Camera, paint
from gaitzoo.synth.figure import dress
from tests.video.scenes import write_video

SIZE, FRAMES = (480, 640), 150


def materials(walker, random, lane):
    """``[T, H, W]``: one walk across the picture, in the numbers of its materials."""
    figure, stride = dress(walker.body, walker.usual_outfit), walker.gait.stride(random)
    strides = (np.arange(FRAMES) - FRAMES / 2 + random.uniform(-20, 20)) / (25 * stride.seconds)
    points, _ = skin(figure.points, figure.weights, walker.body.joints, stride.poses(strides))
    points[..., 1] -= points[..., 1].min(1, keepdims=True)
    points[..., 2] += 0.8 * strides[:, None]
    azimuth = (-1) ** lane * np.pi / 2 + random.uniform(-0.3, 0.3)
    pixels = Camera(azimuth, 0.1, 0, 6, 150 + 15 * lane, 1).project(points)
    scene = np.zeros((FRAMES, *SIZE), np.uint8)
    for frame, picture, corner in zip(
        scene, paint(pixels, figure.pieces), pixels.min(2), strict=True
    ):
        shift = np.c_[np.eye(2), np.floor(corner) + np.array([320, 230 + 20 * lane]) - 5]
        frame[:] = cv2.warpAffine(picture, shift, SIZE[::-1], flags=cv2.INTER_NEAREST)
    return scene


def footage(walks, random):
    """Yield frames with a mottled scene, clothes of any colour, shadows and sensor noise."""
    scene = cv2.resize(
        random.uniform(70, 190, (12, 16, 1)) + random.normal(0, 14, (12, 16, 3)), SIZE[::-1]
    )
    scene = (scene + random.normal(0, 5, (*SIZE, 1))).astype(np.float32)
    palettes = random.uniform(10, 235, (3, 8, 1)) + random.normal(0, 30, (3, 8, 3))
    noise = random.normal(0, 2.5, (5, *SIZE, 3)).astype(np.float32)
    for time_ in range(FRAMES):
        image = scene.copy()
        for walk, palette in zip(walks, palettes, strict=True):
            left, top, width, height = cv2.boundingRect(walk[time_])
            shadow = np.zeros(SIZE, np.uint8)
            cv2.ellipse(
                shadow, (left + width // 2, top + height), (width * 2 // 3, 5), 0, 0, 360, 1, -1
            )
            image[shadow > 0] *= 0.75
            image[walk[time_] > 0] = palette[walk[time_][walk[time_] > 0]]
        image = cv2.GaussianBlur(image, (0, 0), 0.6) + noise[time_ % 5]
        yield image.clip(0, 255).astype(np.uint8)


def whole_frames(walk):
    return (walk[~walk[..., [0, -1]].any((1, 2)) & walk.any((1, 2))] > 0).astype(np.uint8) * 255


def frames_apart(walks, lane):
    """Count the frames in which one walker is wholly in view and touches no other."""
    own, others = walks[lane] > 0, np.any([walks[i] for i in range(3) if i != lane], 0)
    return len(whole_frames(own[~(own & others).any((1, 2))]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("motions")
    parser.add_argument("--scenes", type=int, default=20)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    subjects, random = list(read_strides(args.motions).values()), np.random.default_rng(args.seed)
    walkers = [Walker.draw(random, subjects, 1)[0] for _ in range(3 * args.scenes)]
    gallery = gaitzoo.Gallery(gaitzoo.create_model(args.model, pretrained=True))
    for number, walker in enumerate(walkers):
        gallery.add(str(number), [whole_frames(materials(walker, random, lane)) for lane in (0, 1)])

    rows, mixed, seconds = [], 0, 0
    for first in range(0, len(walkers), 3):
        walks = [materials(walkers[first + lane], random, lane) for lane in range(3)]
        with tempfile.TemporaryDirectory() as folder:
            path = write_video(Path(folder, "scene.mp4"), list(footage(walks, random)))
            start = time.perf_counter()
            names = {each.track: each for each in name_tracks(gallery, path, fixed_camera=True)}
            seconds += time.perf_counter() - start
            found = [t for t in gaitzoo.video.tracks(path, fixed_camera=True) if not t.too_short]
        answers = {}
        for track in sorted(found, key=lambda track: track.good.sum()):
            sightings = [track.sightings[index] for index in np.flatnonzero(track.good)]
            lanes = [
                np.argmax(
                    [
                        (w[s.number - 1][s.cutout.window] > 0).sum(where=s.cutout.pixels)
                        for w in walks
                    ]
                )
                for s in sightings
            ]
            mixed += len(set(lanes)) > 1
            answers[np.bincount(lanes).argmax()] = names[track.id].result.ranking[0].person
        for lane, walk in enumerate(walks):
            name, truth = str(first + lane), gallery.identify(whole_frames(walk)).ranking[0].person
            apart = frames_apart(walks, lane) >= 50
            rows.append([truth == name, answers.get(lane) == name, lane not in answers, apart])
    rows = np.array(rows)
    for who, some in [("in all", rows), ("seen apart for two seconds", rows[rows[:, 3]])]:
        true, hits, unnamed, _ = 100 * some.mean(0)
        print(f"{len(some)} people {who}: Rank-1 {true:.1f} from the true masks,", end=" ")
        print(f"{hits:.1f} from their longest tracks; {unnamed:.1f} % got no name")
    print(f"tracks that hold two people: {mixed}")
    print(f"footage to names: {FRAMES * args.scenes / seconds:.0f} frames a second")


if __name__ == "__main__":
    main()
