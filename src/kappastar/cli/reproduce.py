"""`kappastar reproduce`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kappastar.cli import options
from kappastar.cli.progress import status_line
from kappastar.cli.terminal import print_json, say
from kappastar.errors import InputError


def reproduce(
    names: Annotated[
        list[str] | None, Argument(metavar="NAME", help="The studies to run; all by default.")
    ] = None,
    out: Annotated[
        Path | None, Option("--out", metavar="DIR", help="The folder for the results.")
    ] = None,
    config: Annotated[
        Path | None,
        Option("--config", metavar="FILE.toml", help="Settings to use in place of the defaults."),
    ] = None,
    plots: Annotated[bool, Option(help="Draw the plots, which needs the plot extra.")] = True,
    plot_format: Annotated[
        str, Option("--plot-format", metavar="png|svg|pdf", help="The kind of file for the plots.")
    ] = "png",
    workers: Annotated[
        int | None, Option("--workers", metavar="N", min=1, help="How many processes to use.")
    ] = None,
    scheduler: options.Scheduler = None,
    list_studies: Annotated[bool, Option("--list", help="Name the studies, and stop.")] = False,
    show_config: Annotated[
        bool, Option("--show-config", help="Print the default settings as TOML, and stop.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run the papers' experiments, and write their tables and plots.

    Each study writes NAME.csv, a plot, and NAME.json with its settings, seeds and versions.
    """
    from kappastar.batch.executors import open_executor
    from kappastar.experiments import configuration, runner

    studies = runner.select(names)
    if list_studies or show_config:
        if as_json:
            titles = {study.name: study.title for study in studies}
            print_json(titles if list_studies else configuration.load_configuration())
        else:
            lines = "\n".join(f"{study.name:24}{study.title}" for study in studies)
            say(lines if list_studies else configuration.default_text().rstrip())
        return
    if out is None:
        raise InputError("give the folder for the results, as in --out results")
    configuration.load_configuration(config)
    runner.prepare(out, studies, plot_format if plots else None)

    outcomes = []
    with open_executor(workers=workers, scheduler=scheduler) as executor:
        for study in studies:
            with status_line(study.name) as update:
                outcomes += runner.reproduce(
                    out,
                    study.name,
                    config=config,
                    executor=executor,
                    plots=plots,
                    plot_format=plot_format,
                    progress=lambda name, done, total: update(f"{name}: {done} of {total} tasks"),
                )
            if not as_json:
                say(str(outcomes[-1]))
    if as_json:
        print_json({"studies": [outcome.to_dict() for outcome in outcomes]})
