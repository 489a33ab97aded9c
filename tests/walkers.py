"""Drawn stick figures that walk, so that tests and benchmarks need no real data."""

from pathlib import Path

import cv2
import numpy as np


def draw_walk(person=0, frames=12, take=0, size=(120, 160)):
    """Return uint8 masks [T, H, W]. A person is a build; a take is a phase and a place."""
    build, start = np.random.default_rng(person), np.random.default_rng([person, take])
    girth, head, stride, lean, hips = build.uniform(
        [0.07, 0.05, 0.1, -0.1, 0.45], [0.2, 0.1, 0.3, 0.1, 0.6]
    )
    phase, place, tall = start.uniform([0, 0.35, 0.65], [6, 0.45, 0.8])
    tall *= size[0]
    masks = np.zeros((frames, *size), np.uint8)
    for time, mask in enumerate(masks):
        origin = np.array([size[1] * (place + 0.005 * (time % 40)), 0.1 * size[0]])
        swing = stride * np.sin(phase + 0.45 * time)
        limbs = [((lean, head), (lean, head), 2 * head), ((lean, 0.2), (0, hips), girth)]
        for side in (swing, -swing):
            limbs += [((0, hips), (side, 1), 0.07), ((lean, 0.2), (-0.7 * side, 0.5), 0.04)]
        limbs.append(((lean, head), (lean, 0.2), 0.05))
        for *ends, thickness in limbs:
            first, second = ((origin + tall * np.array(end)).round().astype(int) for end in ends)
            cv2.line(mask, first.tolist(), second.tolist(), 255, max(round(tall * thickness), 1))
    return masks


def write_frames(folder, masks):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for index, mask in enumerate(masks):
        (folder / f"{index:03}.png").write_bytes(cv2.imencode(".png", mask)[1])
    return folder


def write_people(root, people=6, takes=3, frames=8, size=(120, 160)):
    """Write <root>/p<person>/walk<take>/*.png."""
    for person in range(people):
        for take in range(takes):
            write_frames(
                Path(root, f"p{person}", f"walk{take}"),
                draw_walk(person, frames + take, take, size),
            )
    return Path(root)
