"""One small photo, stored in every way that makes decoders differ."""

import io
import struct
import zlib

import cv2
import numpy as np
from PIL import Image, ImageCms

RANDOM = np.random.default_rng(0)
RGB = cv2.resize(RANDOM.integers(0, 256, (4, 6, 3), np.uint8), (29, 19), interpolation=cv2.INTER_CUBIC)
RGBA = np.dstack([RGB, RANDOM.choice(np.uint8([0, 1, 40, 128, 255]), RGB.shape[:2])])


def saved(pixels, form, mode=None, **options):
    image, file = Image.fromarray(pixels), io.BytesIO()
    image = image.quantize(16) if mode == "P" else image.convert(mode or image.mode)
    image.save(file, form, exact=True, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def wide_profile():
    """A colour profile that moves colours further than Display P3 does: sRGB's, with red and green swapped."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"____").replace(b"gXYZ", b"rXYZ").replace(b"____", b"gXYZ")


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def sixteen_bit_png(pixels):
    return cv2.imencode(".png", pixels * np.uint16(256) + RANDOM.integers(0, 256, pixels.shape, np.uint16))[1].tobytes()


def claiming_size(form, height, width):
    """A file whose header gives that size. Its pixels are missing, so only the header can have been judged."""
    if form == "png":
        png = saved(RGB, form)
        return png[:8] + png_chunk(b"IHDR", struct.pack(">II", width, height) + png[24:29]) + png[33:]
    return saved(RGB, form).replace(struct.pack(">HH", *RGB.shape[:2]), struct.pack(">HH", height, width), 1)


def photo_files():
    """Return the files' contents by name."""
    png, jpeg, profile = saved(RGB, "png"), saved(RGB, "jpeg"), wide_profile()
    files = {
        "palette_alpha.png": saved(RGB, "png", "P", transparency=bytes(range(0, 256, 16))),
        "grey_alpha.png": saved(RGBA, "png", "LA"),
        "colour_key.png": saved(RGB, "png", transparency=tuple(RGB[3, 3].tolist())),
        "16_bit.png": sixteen_bit_png(RGB),
        "16_bit_grey.png": sixteen_bit_png(RGB[..., 0]),
        "16_bit_alpha.png": sixteen_bit_png(RGBA),
        "gamma.png": png[:33] + png_chunk(b"gAMA", struct.pack(">I", 100_000)) + png[33:],
        "display_p3.png": png[:33] + png_chunk(b"cICP", bytes([12, 13, 0, 1])) + png[33:],
        "exif_after_pixels.png": png[:-12] + png_chunk(b"eXIf", exif(6)[6:]) + png[-12:],
        "wider_than_a_canvas.png": saved(np.tile(RGB[:2], (1, 2300, 1)), "png"),
        "taller_than_a_tile.png": saved(np.tile(RGB[:, :2], (220, 1, 1)), "png"),
        "padded.jpeg": jpeg[:2] + b"\xff\xff" + saved(RGB, "jpeg", exif=exif(6))[2:],
        "broken_exif.jpeg": saved(RGB, "jpeg", exif=exif(6)[:16]),
        "progressive.jpeg": saved(RGB, "jpeg", progressive=True),
        "lossless_alpha.webp": saved(RGBA, "webp", lossless=True),
        "alpha.bmp": cv2.imencode(".bmp", RGBA)[1].tobytes(),
    }
    if cv2.haveImageWriter(".gif"):
        files["transparent.gif"] = saved(RGB, "gif", "P", transparency=3)
    Image.init()
    has_avif = cv2.haveImageWriter(".avif") and "AVIF" in Image.SAVE
    for form in ("jpeg", "png", "webp", *["avif"] * has_avif):
        files[f"grey.{form}"] = saved(RGB, form, "L")
        files[f"profile.{form}"] = saved(RGB, form, icc_profile=profile)
        for orientation in range(1, 9):
            pixels = RGB if form == "jpeg" else RGBA
            files[f"turned_{orientation}.{form}"] = saved(pixels, form, exif=exif(orientation), icc_profile=profile)
        files[f"opaque_turned.{form}"] = saved(RGB, form, exif=exif(6))
    return files
