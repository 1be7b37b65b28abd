"""The `agentseek-api` command: Django's command line, pointed at a `langgraph.json`."""

import argparse
import os
import sys
from importlib import import_module
from importlib.metadata import version

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line, load_command_class

# Before the env file is applied. `dev` starts each server from this, so that an edit takes effect.
ORIGINAL_ENVIRONMENT = dict(os.environ)


def main() -> None:
    # The settings depend on --config, and Django reads the settings before a command's arguments.
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--config")
    known, rest = early.parse_known_args()
    if rest[:1] == ["version"] or "--version" in rest:
        print(version("agentseek-django"))
        return
    if rest[:1] == ["init"]:
        # Without the settings, which would read a project that may be half written.
        load_command_class("agentseek", "init").run_from_argv([sys.argv[0], *rest])
        return
    if known.config:
        os.environ["AGENTSEEK_CONFIG"] = known.config
    os.environ["AGENTSEEK_DEV"] = "1" if rest[:1] == ["dev"] else ""
    os.environ["DJANGO_SETTINGS_MODULE"] = "agentseek.settings"
    try:
        # Django would hide an error in the settings, and say that it knows no such command.
        import_module("agentseek.settings")
        execute_from_command_line([sys.argv[0], *rest])
    except ImproperlyConfigured as error:
        sys.exit(f"Error: {error}")
