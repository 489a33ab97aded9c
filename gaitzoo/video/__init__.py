"""From footage to tracks of masks. It needs the ``video`` extra."""

from gaitzoo.errors import needs_extra

with needs_extra("video"):
    from gaitzoo.video.background import BackgroundSubtractor
    from gaitzoo.video.drawing import Drawing
    from gaitzoo.video.extraction import extract
    from gaitzoo.video.following import Segmenter, choose_segmenter, follow, tracks
    from gaitzoo.video.footage import Camera
    from gaitzoo.video.pretrained import PretrainedSegmenter
    from gaitzoo.video.track import Track

__all__ = [
    "BackgroundSubtractor",
    "Camera",
    "Drawing",
    "PretrainedSegmenter",
    "Segmenter",
    "Track",
    "choose_segmenter",
    "extract",
    "follow",
    "tracks",
]
