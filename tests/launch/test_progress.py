import pytest

from launch.progress import log_message, log_warnings


def test_log_message_escapes_control_characters(capsys):
    log_message("no class \x1b[2J电话\r")
    assert capsys.readouterr().err == "no class \\x1b[2J电话\\r\n"


@pytest.mark.parametrize(
    ("messages", "expected_lines"),
    [
        ("", []),
        ("abc", ["a", "b", "c"]),
        ("abcde", ["a", "b", "c", "and 2 more; `inspect` lists them"]),
    ],
)
def test_log_warnings_prints_three_and_counts_the_rest(capsys, messages, expected_lines):
    log_warnings(list(messages), "inspect")
    assert capsys.readouterr().err.splitlines() == [f"warning: {line}" for line in expected_lines]
