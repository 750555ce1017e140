"""`oodbench run` and `oodbench tune`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from oodbench.cli import options as o
from oodbench.cli.arguments import print_json, results_only, to_options

if TYPE_CHECKING:
    from oodbench.runner.plan import Selected, Trained
    from oodbench.runner.session import Session

app = typer.Typer()


@app.command("tune", help="Search the methods' grids on trial 0. Later runs use what it chose.")
@app.command("run", help="Train methods, and compare them with the baseline.")
def run_or_tune(
    context: typer.Context,
    method: o.Methods = None,
    dataset: o.Datasets = None,
    diversity: o.Diversities = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="Run trials 1 to N. Default: 2.")] = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="Run this trial alone.")] = None,
    protocol: o.Protocol = "quick",
    model: o.Model = None,
    pretrained: o.Pretrained = False,
    set: o.Assignments = None,
    select: Annotated[
        str | None, typer.Option(metavar="ood|ind", help="For tune: the accuracy that wins. Default: ood.")
    ] = None,
    image_size: o.ImageSize = None,
    pattern: o.Pattern = None,
    columns: o.Columns = None,
    bins: o.Bins = None,
    train_size: o.TrainSize = None,
    test_size: o.TestSize = None,
    levels: o.Levels = None,
    device: o.Device = None,
    precision: o.Precision = None,
    workers: o.Workers = None,
    slurm: o.Slurm = None,
    out: o.Out = "results",
    collect_only: o.CollectOnly = False,
    json: o.Json = False,
) -> None:
    from oodbench.runner.session import Session

    with results_only() as output:
        command = _run if context.info_name == "run" else _tune
        command(Session(to_options(context.params)), collect_only, json, output)


def _run(session: "Session", collect_only: bool, json: bool, output: TextIO) -> None:
    from oodbench.checks.retrain import against_reference
    from oodbench.results.leaderboard import make_tables
    from oodbench.results.render import as_text
    from oodbench.runner.api import complete_run, plan_run

    planned = plan_run(session)
    if collect_only:
        return _list_plan(session, planned, json, output)
    records = complete_run(session, planned)
    failed = [record for record in records if record.status == "failed"]
    if json:
        print_json(records, output)
    else:
        print(as_text(make_tables(records), _get_bundled_methods(planned)), file=output, flush=True)
    summary = against_reference(records)
    summary += [f"FAILED {record.id}: {record.error.splitlines()[0]}" for record in failed]
    summary.append(
        f"{len(records) - len(failed)} passed, {len(failed)} failed; records are in {session.options.out}"
    )
    session.reporter.say("\n" + "\n".join(summary))
    if failed:
        raise typer.Exit(1)


def _get_bundled_methods(planned: Sequence["Trained | Selected"]) -> set[str]:
    """The labels of the planned methods that run oodbench's own code, as opposed to a user's namesake."""
    from oodbench.methods.registry import BUILT_IN
    from oodbench.runner.plan import Trained

    trained = (item for item in planned if isinstance(item, Trained))
    return {*BUILT_IN, *(item.case.method for item in trained if item.recipe.method.submitted)}


def _tune(session: "Session", collect_only: bool, json: bool, output: TextIO) -> None:
    from oodbench.results.render import tunings_as_text
    from oodbench.runner.api import plan_tuning
    from oodbench.runner.tuning import run_searches
    from oodbench.runner.values import TunedValues

    searches = plan_tuning(session)
    if collect_only:
        tuned = TunedValues(session.store.folder)
        return _list_plan(
            session, [each for search in searches for each in search.points(tuned, session)], json, output
        )
    tunings = run_searches(searches, session)
    if json:
        print_json(tunings, output)
    else:
        print(
            tunings_as_text(tunings) or "Nothing to search: every setting with a grid is set by hand.",
            file=output,
        )


def _list_plan(
    session: "Session", planned: Sequence["Trained | Selected"], json: bool, output: TextIO
) -> None:
    from oodbench.results.text import printable
    from oodbench.runner.plan import Selected
    from oodbench.runner.reporter import duration

    finished, jobs = session.collect(planned)
    session.announce(planned, finished, jobs)
    estimates = session.estimates(jobs)
    selections = [each.id for each in planned if isinstance(each, Selected)]
    if json:
        trainings = [{"steps": job.steps, "seconds": estimates[job], "cases": job.cases} for job in jobs]
        return print_json(
            {"trainings": trainings, "finished": [each.id for each in finished], "selections": selections},
            output,
        )
    lines = []
    for number, job in enumerate(jobs, 1):
        lines.append(f"training {number}: {job.steps} steps, about {duration(estimates[job])}")
        for case in job.cases:
            values = ", ".join(f"{key}={value}" for key, value in case.hyperparameters.items())
            lines.append(f"  {case.id}  ({case.values}: {values})")
    lines += [f"finished: {record.id}" for record in finished] + [
        f"selection, no training: {each}" for each in selections
    ]
    print(*map(printable, lines), sep="\n", file=output)
