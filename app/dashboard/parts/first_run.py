"""What a page says while nothing is stored."""

from fusewatch.app.dashboard.parts.tree import Node, command, muted, node


def no_runs_yet() -> list[Node]:
    return [
        node("p", "There are no runs yet. Measure the built-in zoo, then reload this page:"),
        command("fusewatch run --zoo quick"),
        muted("If you gave --db to fusewatch serve, give the same here."),
    ]
