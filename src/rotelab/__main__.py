"""Runs the command line, as `python -m rotelab`."""

from rotelab.cli.main import main

main()
