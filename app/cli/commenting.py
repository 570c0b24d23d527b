"""`fusewatch comment`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def comment(
    result: Annotated[
        Path, Argument(metavar="RESULT.json", help="The result file of `pr`, or any --format json document.")
    ],
    pr: Annotated[
        int | None,
        Option("--pr", metavar="N", min=1, help="The pull request.", show_default="the event's"),
    ] = None,
    zoo: Annotated[
        str | None,
        Option("--zoo", metavar="ZOO", help="That of `pr`. It names the status if the measuring job failed."),
    ] = None,
    dashboard: Annotated[
        str | None,
        Option(
            "--dashboard", metavar="URL", envvar="FUSEWATCH_DASHBOARD_URL", help="A dashboard to link to."
        ),
    ] = None,
) -> None:
    """Post a result on its pull request, as a comment and a commit status.

    The repository, token and forge are those of `GITHUB_REPOSITORY`, `GITHUB_TOKEN` and `GITHUB_API_URL`.
    """
    from fusewatch.app.github.posting import post_result

    post_result(result, pr, dashboard, zoo=Path(zoo).stem if zoo else None)
