"""`rotelab workspace`"""

from rotelab.report.server import save_workspace
from rotelab.settings.commands import CommandConfig


def run(config: CommandConfig) -> None:
    """Saves a W&B view of the standard charts."""
    print(f"Workspace: {save_workspace(config.tracker)}")
