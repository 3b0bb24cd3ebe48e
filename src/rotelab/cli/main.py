"""`rotelab COMMAND key=value ...`"""

import atexit
import gc
import os
import signal
import sys
import traceback
from importlib.metadata import version
from pathlib import Path
from typing import Any

lazy import hydra

import rotelab.conf
from rotelab.cli.arguments import for_hydra
from rotelab.cli.catalog import COMMANDS
from rotelab.errors import require
from rotelab.process import skip_last_collection, spin_briefly
from rotelab.terminal import escape_output
lazy from rotelab.cli.failures import exit_with
lazy from rotelab.cli.job import run_job
lazy from rotelab.cli.schemas import register_schemas

INTERRUPTED, TERMINATED = 130, 143
HELP = {"-h", "--help"}


def main() -> None:
    """Runs the command line."""
    atexit.register(skip_last_collection)
    # Imports make many objects and little garbage. Old objects, such as a finished Trainer, must still be collected.
    gc.set_threshold(200_000, 1, 1)
    # As an exception, the signal lets the job write what it has scored.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    escape_output()
    spin_briefly()
    sys.excepthook = traceback.print_exception  # Without colours, which would be escaped.
    try:
        _dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        print("rotelab: interrupted. The same command goes on from where this one stopped.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except SystemExit as stop:
        if stop.code == TERMINATED:
            print("rotelab: terminated. The same command goes on from where this one stopped.", file=sys.stderr)
        raise
    except Exception as error:
        exit_with(error)


def _dispatch(arguments: list[str]) -> None:
    if arguments[:1] in (["-sc"], ["--shell-completion"]):
        # The shell names the command only in the line that it is completing.
        typed = os.environ.get("COMP_LINE", "rotelab profile ").split(" ")
        if len(typed) < 2 or typed[1] not in COMMANDS or len(typed) == 2:
            print(" ".join(name for name in COMMANDS if name.startswith(typed[-1])))
            return
        os.environ["COMP_LINE"] = " ".join([typed[0], *typed[2:]])
        arguments = [typed[1], *arguments]
    elif arguments == ["--version"]:
        print(f"rotelab {version('rotelab')}")
        return
    elif arguments in ([], ["-h"], ["--help"], ["help"]):
        print(_overview())
        return
    if arguments[0] in ("-m", "--multirun") and len(arguments) > 1:
        arguments = [arguments[1], arguments[0], *arguments[2:]]
    command = arguments[0]
    require(command in COMMANDS, f"{command!r} is not a command. The commands are {', '.join(COMMANDS)}")
    if HELP & set(arguments):
        # Hydra's own help copies every schema for each group that it lists, which takes seconds.
        print(_usage(command))
        arguments = [*(word for word in arguments if word not in {*HELP, "-m", "--multirun"}), "--cfg", "job"]

    register_schemas(command)
    sys.argv = ["rotelab", *for_hydra(arguments[1:], command)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves its errors to us.
    hydra.main(config_path="pkg://rotelab.conf", config_name=command, version_base="1.3")(_task)()


def _task(config: Any) -> None:
    """Puts off the import of all that a job needs, which `--help` can do without."""
    run_job(config)


def _overview() -> str:
    lines = "\n".join(f"  {name:<10}{entry.purpose}" for name, entry in COMMANDS.items())
    return (
        f"Measure what language models memorise.\n\nUsage: rotelab COMMAND [key=value ...] [-m]\n\n{lines}\n\n"
        "Start with `rotelab profile`. `rotelab COMMAND --help` gives examples and every setting."
    )


def _usage(command: str) -> str:
    examples = "\n".join(f"  rotelab {command} {example}".rstrip() for example in COMMANDS[command].examples)
    conf = Path(rotelab.conf.__file__).parent
    options = {group.name: sorted(path.stem for path in group.glob("*.yaml")) for group in sorted(conf.glob("*/"))}
    groups = "\n".join(f"  {group}: {', '.join(names)}" for group, names in options.items() if names)
    return (
        f"{COMMANDS[command].purpose}.\n\nExamples:\n{examples}\n\nGroups, chosen with group=option:\n{groups}\n\n"
        "Settings, changed with key=value. With -m, key=a,b runs a job for each value."
    )
