"""The `roadjax detect` commands."""
