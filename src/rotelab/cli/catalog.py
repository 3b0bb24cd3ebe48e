"""The commands. Each has a function of its name in commands.py, and a config of its name in conf/."""

from dataclasses import dataclass

from rotelab.settings import commands
from rotelab.settings.study import StudyConfig


@dataclass(frozen=True)
class Entry:
    """A command's settings, and what its help says."""

    settings: type
    purpose: str
    examples: tuple[str, ...]
    is_job: bool = True  # It has results, and so a folder and a W&B run of its own.


COMMANDS = {
    "profile": Entry(
        commands.ProfileConfig,
        "Train or fetch checkpoints, score a sample at each, and estimate the memorisation profile",
        (
            "",
            "corpus=files corpus.path=my-texts model=toy-m",
            "run=record",
            "model.path=output model.base=EleutherAI/pythia-14m corpus.path=train.parquet",
            "model=pythia model.size=160m",
            "model=hf model.path=my-run corpus=tokens corpus.path=rows.npy corpus.batch_size=32",
            "-m model=toy-xs,toy-s,toy-m out=outputs/sizes",
        ),
    ),
    "estimate": Entry(
        commands.EstimateConfig,
        "Estimate a profile from anybody's table of scores",
        ("panel=panel.parquet", "panel=scores.csv columns.loglik=logp estimator.control=not_yet_treated"),
    ),
    "train": Entry(
        commands.TrainConfig,
        "Train or fine-tune a small model, and keep its checkpoints and batch order",
        ("", "model=toy-m trainer.schedule=wsd trainer.steps=1200"),
    ),
    "score": Entry(
        commands.ScoreConfig,
        "Score a profile's sample at some checkpoints, into the shared cache",
        (
            "model=pythia step=1000",
            "-m model=pythia shards=2 shard=0,1 hydra/launcher=joblib",
            "-m model=pythia shards=16 'shard=range(16)' hydra/launcher=slurm",
        ),
    ),
    "audit": Entry(
        commands.AuditConfig,
        "Check that a series of checkpoints are what their names say, without scoring them",
        ("model.path=my-run", "model=pythia model.size=160m"),
    ),
    "extract": Entry(
        commands.ExtractConfig,
        "Find how much of a corpus a model gives back, and what decides it",
        (
            "",
            "model=pythia model.size=160m control=openai-community/gpt2",
            "model=hf model.path=EleutherAI/gpt-neo-125m corpus=tokens corpus.path=rows.npy",
            "'others=[toy-xs,toy-m]' 'variants=[beam,near]' checkpoints=all",
        ),
    ),
    "scan": Entry(
        commands.ScanConfig,
        "Find which documents a model gives back word for word, and where",
        ("model.path=EleutherAI/pythia-70m corpus.path=my-texts control=openai-community/gpt2",),
    ),
    "index": Entry(
        commands.IndexConfig,
        "Build a suffix index of a corpus, and list its most repeated passages",
        ("out=stdlib-index", "corpus=files corpus.path=my-texts corpus.tokenizer=EleutherAI/pythia-70m out=my-index"),
    ),
    "count": Entry(
        commands.CountConfig,
        "Count and locate a passage",
        ("'text=raise NotImplementedError'", "index=my-index 'ids=[510,3347]'"),
    ),
    "validate": Entry(
        commands.ValidateConfig,
        "Hold every estimator against the truth, found by retraining",
        ("", "experiment=violation-curriculum", "-m 'repeat=range(8)' hydra/launcher=joblib"),
    ),
    "influence": Entry(
        commands.InfluenceConfig,
        "Estimate each sequence's memorisation by influence functions, beside the truth and DiD",
        ("", "damping=0.001 iterations=100"),
    ),
    "compare": Entry(
        commands.CompareConfig,
        "Overlay finished runs, correlate their profiles and fit scaling laws",
        ("'runs=outputs/sizes/*'", "group=sizes-1a2b3c tracker=online"),
    ),
    "study": Entry(
        StudyConfig,
        "Run a study of mitigations, or of another definition of memorisation",
        ("experiment=finetune-mitigations", "experiment=counterfactual", "experiment=canary", "experiment=masked"),
    ),
    "sync": Entry(
        commands.SyncConfig,
        "Send finished runs to W&B, from wherever their folders now are",
        ("'runs=outputs/sizes'",),
        is_job=False,
    ),
    "workspace": Entry(
        commands.CommandConfig, "Save a W&B workspace of rotelab's charts", ("tracker.entity=my-team",), is_job=False
    ),
    "cache": Entry(
        commands.UpkeepConfig,
        "Show what the cache holds, and prune it",
        ("", "prune=all unused_days=30", "'prune=[runs,indexes]'"),
        is_job=False,
    ),
    "plan": Entry(
        commands.PlanConfig,
        "Say what a profile would download, compute and need, without running it",
        ("model=pythia model.size=1.4b", "pilot=outputs/small/panel.parquet effect=0.02"),
    ),
}
