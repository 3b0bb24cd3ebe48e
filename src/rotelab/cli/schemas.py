"""Gives Hydra the typed settings, for the files in conf/ to extend."""

from hydra.core.config_store import ConfigStore

from rotelab.cli.catalog import COMMANDS
from rotelab.settings import corpus, estimator, model, sampler

GROUP_SCHEMAS = (
    model.ToyConfig,
    model.PythiaConfig,
    model.PretrainedConfig,
    corpus.TextCorpusConfig,
    corpus.HubCorpusConfig,
    corpus.TokenCorpusConfig,
    corpus.PileCorpusConfig,
    estimator.CustomEstimatorConfig,
    sampler.CohortsConfig,
    sampler.WindowsConfig,
)


def register_schemas() -> None:
    for schema in {*GROUP_SCHEMAS, *(entry.settings for entry in COMMANDS.values())}:
        ConfigStore.instance().store(name=f"{schema.__name__.removesuffix('Config')}Schema", node=schema)
