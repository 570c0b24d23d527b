"""What `fusewatch init` writes: a first fusewatch.toml, and the pipelines with their source of Fusewatch."""
