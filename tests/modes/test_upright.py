"""Pictures and videos that state a rotation."""

import struct

import cv2
import numpy as np
import pytest
from helpers import scenes
from PIL import Image, ImageOps

from pipeline import read_image
from pipeline.data.source import MediaSource
from pipeline.imaging.images import EXIF_ORIENTATION, HAS_AVIF, read_image_size

IMAGE = cv2.blur(next(scenes(1, size=(64, 96)))[0], (5, 5))


@pytest.mark.skipif(not (HAS_AVIF and cv2.haveImageWriter(".avif")), reason="Pillow or OpenCV has no AVIF")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_avif_file_is_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = orientation
    Image.fromarray(IMAGE).save(tmp_path / "a.avif", exif=exif, quality=95, speed=10)
    wanted = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.avif")))
    assert read_image_size(tmp_path / "a.avif", 100) == wanted.shape[:2] == ((96, 64) if orientation > 4 else (64, 96))
    assert np.abs(read_image(tmp_path / "a.avif") - wanted.astype(int)).mean() < 3


def film(path):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, (96, 64))
    for _ in range(12):
        video.write(IMAGE[..., ::-1].copy())
    video.release()
    return path


def test_a_phones_video_is_upright(tmp_path):
    content = bytearray(film(tmp_path / "a.mp4").read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 36] = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)  # a quarter turn
    (tmp_path / "a.mp4").write_bytes(content)
    _, frame = next(iter(MediaSource(tmp_path / "a.mp4", tmp_path / "out", 100)))
    assert np.abs(frame - np.rot90(IMAGE, -1).astype(int)).mean() < 8


def test_a_transport_stream_is_a_video(tmp_path):
    assert [frame.shape for _, frame in MediaSource(film(tmp_path / "a.ts"), tmp_path / "out", 100)] == [
        (64, 96, 3)
    ] * 12
