"""Jinja's templates and a comparison as HTML, for `serve`, `publish` and `report --html` alike."""
