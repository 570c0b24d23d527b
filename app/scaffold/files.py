"""Reads the templates, and writes files without overwriting any."""

from pathlib import Path

from jinja2 import Environment, FunctionLoader, StrictUndefined

from fusewatch.db.errors import InputError


def read_template(name: str) -> str:
    return (Path(__file__).with_name("templates") / name).read_text(encoding="utf-8")


def render_template(name: str, **values: object) -> str:
    # Jinja's usual braces belong to GitHub's expressions and to the shell.
    templates = Environment(
        loader=FunctionLoader(read_template),
        line_statement_prefix="#%",
        variable_start_string="<%",
        variable_end_string="%>",
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    return templates.get_template(name).render(values)


def write_new(path: Path, text: str) -> bool:
    """Writes a file. Returns False if anything has that name already, even a link that leads nowhere."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(
            f"Cannot write {path}: a file or a broken link stands in place of a folder."
        ) from error
    try:
        file = path.open("x", encoding="utf-8")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(text)
    except BaseException:
        # The next try would keep half a file.
        path.unlink()
        raise
    return True
