"""Behaviour that all commands share."""

import typer
from helpers import invoke_cli
from typer.core import TyperOption

from sipcv.cli import app


def iter_commands(command, words=()):
    if hasattr(command, "commands"):
        for name, subcommand in command.commands.items():
            yield from iter_commands(subcommand, (*words, name))
    else:
        yield words, command


def test_every_command_rejects_a_repeated_single_value_option():
    checked_names = set()
    for words, command in iter_commands(typer.main.get_command(app)):
        options = [item for item in command.params if isinstance(item, TyperOption)]
        for option in [item for item in options if not (item.multiple or item.is_flag)][:2]:
            result = invoke_cli(*words, option.opts[0], "1", option.opts[-1], "2", exit_code=2)
            assert f"{option.opts[0]} takes one value" in result.stderr
            checked_names.add(" ".join(words))
    assert checked_names >= {"score", "water", "bench", "passability access", "posts score", "clips train"}
