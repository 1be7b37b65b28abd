"""The `agentseek-api` command: Django's command line, pointed at a `langgraph.json`."""

import argparse
import os
import sys

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line


def main() -> None:
    # The settings depend on these, and Django reads the settings before a command's arguments.
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--config")
    known, rest = early.parse_known_args()
    if known.config:
        os.environ["AGENTSEEK_CONFIG"] = known.config
    os.environ["AGENTSEEK_DEV"] = "1" if rest[:1] == ["dev"] else ""
    os.environ["DJANGO_SETTINGS_MODULE"] = "agentseek.settings"
    try:
        execute_from_command_line([sys.argv[0], *rest])
    except ImproperlyConfigured as error:
        sys.exit(f"Error: {error}")
