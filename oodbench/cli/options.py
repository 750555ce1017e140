"""The options that several commands share."""

from typing import Annotated

from typer import Option

Methods = Annotated[
    list[str] | None,
    Option(
        "--method", metavar="NAME|FILE.py|all", help="Repeatable. 'name[key=value]' makes a labelled variant."
    ),
]
Datasets = Annotated[
    list[str] | None,
    Option("--dataset", metavar="NAME|PATH|all", help="Repeatable. Default: mnist-positions."),
]
Diversities = Annotated[
    list[str] | None,
    Option(
        "--diversity", metavar="LEVEL|all", help="low, medium (the default), high or a number. Repeatable."
    ),
]
Diversity = Annotated[
    str | None, Option("--diversity", metavar="LEVEL", help="low, medium (the default), high or a number.")
]
Trial = Annotated[int, Option("--trial", metavar="N", help="0 is the tuning trial; 1 to 5 are reported.")]
Protocol = Annotated[str, Option("--protocol", metavar="quick|paper", help="The budget.")]
Model = Annotated[
    str | None,
    Option("--model", metavar="NAME|FILE.py", help="Any timm name. Default: the protocol's network."),
]
Pretrained = Annotated[bool, Option("--pretrained", help="Start from the model's pretrained weights.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting of the methods asked for. Repeatable."),
]
ImageSize = Annotated[int | None, Option("--image-size", metavar="N", help="Resize images to N x N.")]
Pattern = Annotated[
    str | None,
    Option("--pattern", metavar="P", help="Labels in file names: 'obj{category}__{condition}.png'."),
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column", metavar="ROLE=NAME", help="A manifest's column for path, category, condition or group."
    ),
]
Bins = Annotated[
    str | None, Option("--bins", metavar="N|EDGE,...", help="Put a numeric condition into ranges.")
]
TrainSize = Annotated[int | None, Option("--train-size", metavar="N", help="Images in the training set.")]
TestSize = Annotated[
    int | None, Option("--test-size", metavar="N", help="Most images in each of ind and ood.")
]
Levels = Annotated[
    str | None, Option("--levels", metavar="K,K,K", help="Conditions seen at low, medium and high diversity.")
]
Device = Annotated[
    str | None, Option("--device", metavar="cpu|cuda|cuda:N", help="Default: every GPU, or else the CPU.")
]
Precision = Annotated[
    str | None,
    Option("--precision", metavar="float32|bfloat16", help="Default: bfloat16 where it is native."),
]
Workers = Annotated[
    int | None, Option("--workers", metavar="N", help="Trainings side by side. Default: one per core.")
]
Slurm = Annotated[
    list[str] | None,
    Option("--slurm", metavar="KEY=VALUE", help="Train through Slurm: partition, account, time, gpus, ..."),
]
Out = Annotated[str, Option("--out", metavar="DIR", help="Where records, tuned values and checkpoints go.")]
CollectOnly = Annotated[bool, Option("--collect-only", help="List cases, trainings and cost; train nothing.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
