"""The list of commands."""

from typing import Annotated

import typer

from fusewatch.app.cli import (
    alerts,
    bisecting,
    history,
    init,
    jobs,
    measuring,
    models,
    publishing,
    reducing,
    results,
)

app = typer.Typer(
    help="Measures ONNX models with and without fusion, and flags regressions in speed and accuracy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(measuring.run)
app.command()(measuring.compare)
app.command()(measuring.explain)
app.command()(reducing.reduce)
app.command()(bisecting.bisect)
app.command()(jobs.pr)
app.command()(jobs.comment)
app.command()(jobs.artifact)
app.command()(jobs.nightly)
app.command()(results.report)
app.command()(results.serve)
app.command()(publishing.publish)
app.command("import")(results.import_files)
app.command()(results.export)
app.command()(models.fuse)
app.command()(init.init)
app.add_typer(alerts.app, name="alerts")
app.add_typer(history.app, name="history")
app.add_typer(models.zoo_app, name="zoo")
app.add_typer(models.cache_app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"fusewatch {version('fusewatch')}")
        raise typer.Exit


@app.callback()
def _options_before_the_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass
