"""Errors of signal control. Each message is one line for the user."""

from functools import partial

from roadjax_common import errors


class InputError(errors.UserError):
    """A setting or a file is invalid. The message names the cause and the fix."""


class SumoMissingError(InputError):
    """SUMO, or a system library that it needs, is not installed."""


class SimulationError(errors.ExecutionError):
    """SUMO, or the worker process that ran it, crashed."""


require_format = partial(errors.require_format, error_type=InputError)
