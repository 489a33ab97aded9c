import csv
import json
import shutil
import socket
import wave

import av
import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

import gaitzoo
from gaitzoo.cli import app
from gaitzoo.errors import ClipError, VideoError
from gaitzoo.video import Camera, extract, extraction, tracks
from gaitzoo.video.footage import read_frames
from tests.video.scenes import BLUE, SIZE, Actor, film, write_video

PAIR = [Actor(0, [(0, 40), (99, 360)]), Actor(1, [(0, 360), (99, 40)], BLUE)]


@pytest.fixture(scope="module")
def images():
    return film(PAIR[:1], 60)[0]


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("footage") / "street.mp4", film(PAIR)[0])


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    return result.stdout


@pytest.mark.parametrize("kind", ["rotated", "hevc", "wide pixels", "a name with a colon"])
def test_a_phones_file_gives_upright_frames(kind, images, tmp_path):
    path, stored, options = tmp_path / "clip.mp4", images[:5], {}
    if kind == "rotated":
        stored, options = np.rot90(stored, 1, (1, 2)), {"rotation": -90}
    elif kind == "hevc":
        options = {"codec": "hevc"}
    elif kind == "wide pixels":
        stored, options = stored[:, :, ::2], {"aspect": 2}
    else:
        path = tmp_path / "concat:%d.mp4"
    frames = list(read_frames(write_video(path, stored, **options)))
    assert [(frame.number, frame.size) for frame in frames] == [(n + 1, SIZE) for n in range(5)]
    assert np.abs(frames[3].image.astype(int) - images[3]).mean() < 3


@pytest.mark.parametrize(
    "times", [np.arange(120) / 60, np.r_[np.arange(30) / 30, 1 + np.arange(60) / 60]]
)
def test_any_rate_becomes_25_a_second(times, tmp_path):
    path = write_video(tmp_path / "fast.mp4", np.zeros((len(times), 32, 32, 3), np.uint8), times)
    frames = list(read_frames(path))
    assert len(frames) in (50, 51)
    assert [frame.time for frame in frames] == pytest.approx(times[[f.number - 1 for f in frames]])


def test_an_interlaced_frame_shows_one_moment(tmp_path):
    woven = np.zeros((64, 64, 3), np.uint8)
    woven[::2, :20] = woven[1::2, 40:] = 255
    with av.open(tmp_path / "old.mkv", "w") as video:
        stream = video.add_stream("h264", 25, {"x264-params": "tff=1", "crf": "5"})
        stream.codec_context.width = stream.codec_context.height = 64
        for _ in range(2):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(woven, format="rgb24")))
        video.mux(stream.encode())
    image = next(read_frames(tmp_path / "old.mkv")).image
    assert image[:, :18].min() > 200
    assert image[:, 42:].max() < 50


def test_large_footage_is_worked_on_small_and_reported_at_its_own_size(images, monkeypatch):
    monkeypatch.setattr("gaitzoo.video.footage._LONGEST_SIDE", 400)
    (small,) = tracks(images, fixed_camera=True)
    (large,) = tracks((image.repeat(2, 0).repeat(2, 1) for image in images), fixed_camera=True)
    assert large.masks[0].shape == (360, 800)
    np.testing.assert_allclose(large.boxes, 2 * small.boxes)


def test_a_cut_off_file_keeps_its_tracks_and_says_where_it_ends(tmp_path, caplog):
    path = write_video(tmp_path / "cut.mp4", film(PAIR[:1])[0], movflags="faststart")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * 0.7)])
    (track,) = tracks(path, fixed_camera=True)
    assert not track.too_short
    assert f"ends at {track.times[-1] + 0.04:.1f} s of 4.0 s" in caplog.text


def test_what_is_no_video_is_named(tmp_path):
    with wave.open(str(tmp_path / "sound.mp4"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    (tmp_path / "text.mp4").write_text("not found")
    for name, message in [("sound", "no video stream"), ("text", "not a video"), ("no", "No such")]:
        with pytest.raises(VideoError, match=message):
            list(tracks(tmp_path / f"{name}.mp4", fixed_camera=True))


def test_only_a_camera_opens_an_address(street, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlist = tmp_path / "list.m3u8"
        playlist.write_text(
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n"
        )
        for source in (address, playlist):
            with pytest.raises(VideoError):
                list(read_frames(source))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert next(read_frames(Camera(str(street)))).size == SIZE


def test_extract_writes_what_other_commands_read(street, tmp_path):
    assert "2 track(s)" in run("extract", street, "--out", tmp_path, "--fixed-camera")
    rows = np.loadtxt(tmp_path / "tracks.txt", delimiter=",")
    assert rows.shape == (200, 10)
    dataset = gaitzoo.data.GaitDataset(tmp_path)
    assert dataset.people == ["0001", "0002"]
    assert dataset.omissions.lines() == []
    left, top, width, height = cv2.boundingRect(cv2.imread(str(tmp_path / "0001/000010.png"), 0))
    assert [10, 1, left + 1, top + 1, width, height] in rows[:, :6].tolist()
    with pytest.raises(VideoError, match="another video"):
        extract(shutil.copy(street, tmp_path.parent / "other.mp4"), tmp_path, fixed_camera=True)


def test_a_folder_keeps_its_tree_goes_past_a_bad_file_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(extraction, "_CHECKPOINT_FRAMES", 10)
    actors = [Actor(0, [(0, 200), (55, 430)]), Actor(1, [(80, 430), (139, 200)], BLUE)]
    (source := tmp_path / "in/monday").mkdir(parents=True)
    write_video(source / "door.mp4", film(actors, 140)[0])
    (source / "bad.mov").write_text("")
    write, written = extraction._write_masks, []

    def stopping(track, folder):
        write(track, folder)
        written.append(track.id)
        if written == [1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(extraction, "_write_masks", stopping)
    with pytest.raises(KeyboardInterrupt):
        extract(tmp_path / "in", tmp_path / "out", fixed_camera=True)
    for _ in range(2):
        bad, door = extract(tmp_path / "in", tmp_path / "out", fixed_camera=True)
    assert written == [1, 2, 2]
    assert "not a video" in bad.error
    assert door.walks == [tmp_path / "out/monday/door" / name for name in ("0001", "0002")]
    rows = np.loadtxt(door.folder / "tracks.txt", delimiter=",")
    assert len(np.unique(rows[:, :2], axis=0)) == len(rows) > 90


def test_footage_to_names(street, tmp_path):
    staff, fixed = tmp_path / "staff.gallery", "--fixed-camera"
    with pytest.raises(ClipError, match=r"1 \(0.0 to 4.0 s\), 2 .*--track"):
        run("gallery", "add", staff, street, "--person", "ann", fixed)
    run("gallery", "add", staff, street, "--person", "ann", "--track", 1, fixed)
    alone = write_video(tmp_path / "bo.mp4", film(PAIR[1:], 60)[0])
    run("gallery", "add", staff, alone, "--person", "bo", fixed)
    words = ["identify", gaitzoo.cli.shared.DEFAULT_MODEL, "--gallery", staff, fixed, "--format"]
    rows = list(
        csv.DictReader(run(*words, "csv", street, "--draw", tmp_path / "named.mp4").splitlines())
    )
    assert [(row["track"], row["nearest"]) for row in rows] == [("1", "ann"), ("2", "bo")]
    drawn, plain = (list(read_frames(path)) for path in (tmp_path / "named.mp4", street))
    assert len(drawn) == len(plain)
    assert (np.abs(drawn[20].image.astype(int) - plain[20].image).max(2) > 80).sum() > 300
    first = json.loads(run(*words, "json", "--camera", street).splitlines()[0])
    assert not first["final"]
    with pytest.raises(ClipError, match="found nobody"):
        run("gallery", "add", staff, write_video(alone, film([], 9)[0]), "--person", "cy", fixed)
