"""The dashboard's pages, which Dash serves and `publish` writes as files."""
