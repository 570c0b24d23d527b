"""The variants that pull requests and nights are measured in."""

from fusewatch.runner.config.schema import Config
from fusewatch.runner.config.variants import Variant, find_variant


def listed_variants(config: Config) -> list[Variant]:
    return [find_variant(name, config) for name in dict.fromkeys(config.variants)]


def unlisted_notes(config: Config) -> tuple[str, ...]:
    """Whoever defines a variant and forgets `variants` would get green verdicts that guard nothing."""
    if "variants" in config.model_fields_set or not config.variant:
        return ()
    names = ", ".join(config.variant)
    return (f"Defined but not measured: {names}. To measure a variant, list it in `variants`.",)
