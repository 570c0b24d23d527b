"""History on a branch of the repository, from which a database is rebuilt or brought up to date."""
