"""`oodbench data prepare` and `oodbench data show`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from oodbench.cli import options
from oodbench.errors import UsageError

if TYPE_CHECKING:
    from oodbench.data.dataset import DataRequest

app = typer.Typer(help="Prepare a dataset, or look at one.", no_args_is_help=True)

Source = Annotated[str, typer.Argument(metavar="NAME|PATH", help="A dataset's name, or your own images.")]
Raw = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="PATH",
        help="The raw files of a published set: a folder, an archive or its URL, a CSV file or an .npz.",
    ),
]
Goods = Annotated[
    str | None, typer.Option(metavar="A,B,C,D,E", help="The five goods of DAISO-10, as its labels name them.")
]
Output = Annotated[
    Path | None,
    typer.Option(metavar="FILE.png", help="Where the picture goes.", show_default="NAME-grid.png"),
]


@app.command()
def prepare(
    source: Source,
    raw: Raw = None,
    protocol: options.Protocol = "quick",
    pattern: options.Pattern = None,
    column: options.Columns = None,
    bins: options.Bins = None,
    goods: Goods = None,
    image_size: options.ImageSize = None,
    train_size: options.TrainSize = None,
    test_size: options.TestSize = None,
    levels: options.Levels = None,
) -> None:
    """Decode a dataset into the cache. For a published set, remember where its files and labels are."""
    from oodbench.data.overview import summary
    from oodbench.data.registry import prepare_dataset

    request = _request(locals())
    chosen = [] if goods is None else [good.strip() for good in goods.split(",")]
    print("\n".join(summary(prepare_dataset(request, raw, chosen))))


@app.command()
def show(
    source: Source,
    diversity: options.Diversity = None,
    trial: options.Trial = 1,
    output: Output = None,
    protocol: options.Protocol = "quick",
    pattern: options.Pattern = None,
    column: options.Columns = None,
    bins: options.Bins = None,
    image_size: options.ImageSize = None,
    train_size: options.TrainSize = None,
    test_size: options.TestSize = None,
    levels: options.Levels = None,
) -> None:
    """Print the images per cell, and draw the grid of cells with the seen ones marked."""
    from oodbench.data.overview import counts_table, grid_picture, summary
    from oodbench.data.registry import load_dataset
    from oodbench.data.splits import make_split
    from oodbench.locations import write_atomically

    if output and output.suffix.lower() != ".png":
        raise UsageError(f"--output {output}: the picture is a PNG, so end its name in .png.")
    dataset = load_dataset(_request(locals()))
    print("\n".join(summary(dataset)))
    split = make_split(dataset, diversity, trial)
    print("", counts_table(dataset, split), *(f"note: {note}" for note in split.notes), sep="\n")
    output = output or Path(f"{dataset.name}-grid.png")
    try:
        write_atomically(output, grid_picture(dataset, split))
    except OSError as error:
        raise UsageError(f"{output} cannot be written: {error.strerror}. Give another --output.") from None
    print(f"picture: {output}")


def _request(given: dict[str, Any]) -> "DataRequest":
    from oodbench.data.dataset import DataRequest
    from oodbench.protocol.settings import parse_assignments

    shared = ("source", "protocol", "pattern", "bins", "image_size", "train_size", "test_size", "levels")
    return DataRequest(
        columns=parse_assignments(given["column"] or ()), **{key: given[key] for key in shared}
    )
