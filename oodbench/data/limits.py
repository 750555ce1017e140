"""What preparation refuses. docs/datasets.md states the same figures."""

MAX_PIXELS = 80_000_000  # of one source image
MAX_MEMBER_BYTES = 256 * 2**20  # of one file inside an archive
MAX_CELLS = 20_000
MAX_PREPARED_BYTES = 32 * 2**30
IMAGE_SIZES = range(8, 1025)
