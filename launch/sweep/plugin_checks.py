"""Checks the options and shapes of a sweep's variants, without starting a JAX backend here."""

import contextlib
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict
from more_itertools import unique_everseen

from launch.errors import USER_ERRORS, UsageError
from launch.plugins import list_references
from launch.plugins.checks import OptionUsage, check_shapes, describe_unread_option, inspect_options
from launch.plugins.context import ConfigCaller
from launch.plugins.options import OPTION_PREFIX
from launch.plugins.tracebacks import translate_error
from launch.sweep.groups import compute_program_key


class ResolvedVariant(NamedTuple):
    """A variant or a timed structure, with its validated config."""

    name: str
    overrides: Mapping[str, Any]
    config: ConfigDict
    option_usage: OptionUsage = OptionUsage()


@contextlib.contextmanager
def prefix_variant_errors(name: str) -> Generator[None]:
    """Adds the variant's name to a user error in the block."""
    try:
        yield
    except USER_ERRORS as error:
        raise UsageError(f"variant {name}: {translate_error(error)}") from None


def inspect_variants(
    variants: Iterable[ResolvedVariant], call_function: ConfigCaller
) -> list[ResolvedVariant]:
    """Returns the variants with `option_usage` set. Only those with plug-ins need a subprocess."""

    def inspect_variant(variant: ResolvedVariant) -> OptionUsage:
        if not list_references(variant.config):
            return inspect_options(variant.config)
        with prefix_variant_errors(variant.name):
            return call_function(inspect_options, variant.config)

    return [variant._replace(option_usage=inspect_variant(variant)) for variant in variants]


def check_options(variants: Sequence[ResolvedVariant]) -> None:
    """Raises `UsageError` for an option that no variant accepts, or none of those that set it."""
    for name in dict.fromkeys(name for variant in variants for name in variant.config.options):
        setting_variants = [item for item in variants if OPTION_PREFIX + name in item.overrides]
        usages = [variant.option_usage for variant in setting_variants or variants]
        if all(name in usage.unread_names for usage in usages):
            prefix = f"variant {setting_variants[0].name}: " if setting_variants else ""
            raise UsageError(prefix + describe_unread_option(name, usages))


def remove_unread_options(variants: Iterable[ResolvedVariant]) -> None:
    """Leaves each config the options that it reads, so that the others cannot affect its runs."""
    for variant in variants:
        for name in variant.option_usage.unread_names:
            del variant.config.options[name]


def trace_variants(
    variants: Iterable[ResolvedVariant], traces_built_ins: bool, call_function: ConfigCaller
) -> None:
    """Raises `UsageError` for the first variant whose shapes do not trace."""
    for variant in unique_everseen(variants, lambda item: compute_program_key(item.config)):
        if traces_built_ins or list_references(variant.config):
            with prefix_variant_errors(variant.name):
                call_function(check_shapes, variant.config)
