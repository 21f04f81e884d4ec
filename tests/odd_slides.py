"""Generated slide files in the layouts that scanners and converters write."""

from functools import partial

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from pass_ray.io.images import resize

TILE = 256
APERIO = "Aperio Image Library v12\n{width}x{height} (256x256) JPEG/RGB Q=70|AppMag = 20|MPP = 0.5"


def reduced(image, downsample):
    return resize(image, (image.shape[1] // downsample, image.shape[0] // downsample))


def padded(image):
    """Black up to whole tiles."""
    return np.pad(image, [(0, -image.shape[0] % TILE), (0, -image.shape[1] % TILE), (0, 0)])


def tiles(image):
    image = padded(image)
    for y in range(0, image.shape[0], TILE):
        for x in range(0, image.shape[1], TILE):
            yield np.ascontiguousarray(image[y : y + TILE, x : x + TILE])


def write_level(tiff, image, encode=None, missing=(), **options):
    """One tiled page. `encode` compresses a tile, and the tiles in `missing` have no bytes."""
    if missing:
        encode = encode or partial(imagecodecs.jpeg8_encode, level=90)
    content = (
        b"" if index in missing else encode(tile) if encode else tile
        for index, tile in enumerate(tiles(image))
    )
    options = {"compression": "jpeg", "photometric": "rgb", "metadata": None, **options}
    tiff.write(content, shape=image.shape, dtype=image.dtype, tile=(TILE, TILE), **options)


def retag(path, **values):
    """Overwrite tags of every tiled page."""
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for page in tiff.pages:
            for name, value in values.items() if page.is_tiled else ():
                page.tags[name].overwrite(value)
    return path


def generic(path, image, reduced_flag=True, untiled_page=False, missing=(), **options):
    with tifffile.TiffWriter(path) as tiff:
        scale = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
        write_level(tiff, image, missing=missing, **scale, **options)
        if untiled_page:
            tiff.write(reduced(image, 2), compression="jpeg", subfiletype=1, metadata=None)
        write_level(tiff, reduced(image, 4), subfiletype=int(reduced_flag), **options)
    return path


def aperio(path, image, note=b"", missing=(), missing_reduced=(), **options):
    """Level 0, a thumbnail, then level 1."""
    description = APERIO.format(width=image.shape[1], height=image.shape[0]).encode() + note
    with tifffile.TiffWriter(path) as tiff:
        write_level(tiff, image, missing=missing, description=description, **options)
        tiff.write(reduced(image, 8), compression="jpeg", description=description, metadata=None)
        write_level(
            tiff, reduced(image, 4), missing=missing_reduced, description=description, **options
        )
    return path


def aperio_jpeg2000(path, image, ycbcr):
    def encode(tile):
        if ycbcr:
            tile = np.asarray(Image.fromarray(tile).convert("YCbCr"))
        return imagecodecs.jpeg2k_encode(tile, 40, codecformat="j2k", mct=not ycbcr)

    return aperio(path, image, encode=encode, compression=33003 if ycbcr else 33005)


def ycbcr_tagged_rgb(path, image, write=generic):
    return retag(write(path, image), PhotometricInterpretation=2)


def philips(path, image, missing=()):
    """Each level is padded to whole tiles, so only the XML gives the downsamples."""

    def attribute(name, content):
        return f'<Attribute Name="{name}" PMSVR="IString">{content}</Attribute>'

    def spacing(downsample):
        return attribute("DICOM_PIXEL_SPACING", f'"{downsample / 2000}" "{downsample / 2000}"')

    levels = "".join(
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing(downsample)}</DataObject>'
        for downsample in (1, 2, 4)
    )
    scan = (
        attribute("PIM_DP_IMAGE_TYPE", "WSI")
        + spacing(1)
        + attribute("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", f"<Array>{levels}</Array>")
    )
    scans = f'<Array><DataObject ObjectType="DPScannedImage">{scan}</DataObject></Array>'
    xml = (
        '<?xml version="1.0" encoding="UTF-8" ?><DataObject ObjectType="DPUfsImport">'
        f"{attribute('PIM_DP_SCANNED_IMAGES', scans)}</DataObject>"
    )
    image = padded(image)
    with tifffile.TiffWriter(path) as tiff:
        write_level(tiff, image, missing=missing, description=xml, software="Philips DP v1.0")
        for downsample in (2, 4):
            level = padded(reduced(image, downsample))
            write_level(tiff, level, subfiletype=1, software="Philips DP v1.0")
    return path


def ome(path, image, layout="interleaved", byteorder="<", metadata=None, **options):
    """SubIFD levels. `layout` is interleaved, planar, or pages (a page for each colour)."""
    metadata = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5} if metadata is None else metadata
    axes, photometric = {
        "interleaved": ("YXS", "rgb"),
        "planar": ("SYX", "rgb"),
        "pages": ("CYX", "minisblack"),
    }[layout]
    options = {"tile": (TILE, TILE), "compression": "zlib", "photometric": photometric, **options}
    if layout == "planar":
        options["planarconfig"] = "separate"
    with tifffile.TiffWriter(path, byteorder=byteorder, ome=True) as tiff:
        for downsample in (1, 4):
            level = reduced(image, downsample)
            level = level if layout == "interleaved" else np.moveaxis(level, 2, 0)
            if downsample == 1:
                tiff.write(level, subifds=1, metadata={"axes": axes, **metadata}, **options)
            else:
                tiff.write(level, subfiletype=1, **options)
    return path


def qptiff(path, image):
    """Level 0, a thumbnail, then an untiled level, as Akoya's brightfield scans have."""

    def options(kind):
        root = "PerkinElmer-QPI-ImageDescription"
        return {
            "description": f"<{root}><ImageType>{kind}</ImageType></{root}>",
            "software": "PerkinElmer-QPI",
            "resolution": (2e4, 2e4),
            "resolutionunit": "CENTIMETER",
            "compression": "lzw",
            "metadata": None,
        }

    with tifffile.TiffWriter(path) as tiff:
        write_level(tiff, image, **options("FullResolution"))
        tiff.write(reduced(image, 8), **options("Thumbnail"))
        tiff.write(reduced(image, 2), subfiletype=1, **options("ReducedResolution"))
    return path
