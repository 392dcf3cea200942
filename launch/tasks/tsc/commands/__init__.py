"""The subcommands of `roadjax tsc`."""
