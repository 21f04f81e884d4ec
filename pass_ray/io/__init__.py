"""Files, images and slides, on a disk or in object storage."""
