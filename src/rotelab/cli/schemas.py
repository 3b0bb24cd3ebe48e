"""Gives Hydra the typed settings, for the files in conf/ to extend."""

from hydra.core.config_store import ConfigStore

from rotelab.cli.catalog import COMMANDS
from rotelab.settings.presets import GROUP_SCHEMAS, schema_name


def register_schemas(command: str) -> None:
    """Stores each class of settings that a command may need, under the name that conf/ knows it by."""
    for schema in (*GROUP_SCHEMAS, COMMANDS[command].settings):
        ConfigStore.instance().store(name=schema_name(schema), node=schema)
