"""Base classes of the errors that the CLI prints as one line, without a traceback."""


class UserError(ValueError):
    """A setting, flag or file is invalid. The message names the cause and the fix."""


class ExecutionError(RuntimeError):
    """A process that was given valid input failed."""


def require_format(
    path: object,
    kind: str,
    stored_format: object,
    supported_format: int,
    error_type: type[UserError] = UserError,
) -> None:
    """Raises `error_type` if a later release wrote the `kind` of file at `path`."""
    if isinstance(stored_format, int) and stored_format > supported_format:
        raise error_type(
            f"{path} has {kind} format {stored_format}, and this roadjax reads "
            f"{supported_format}; upgrade roadjax"
        )
