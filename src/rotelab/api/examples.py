"""What `profile` and `estimate` say of single sequences: examples, their tokens, groups and membership."""

from dataclasses import replace

import pandas as pd

from rotelab.profiling.all_sequences import require_rankable, score_all
from rotelab.profiling.example_tokens import token_gains
from rotelab.profiling.examples import Scores, rank_examples, with_lengths
from rotelab.profiling.groups import break_down, number_groups, panel_labels, read_labels
from rotelab.profiling.membership import readable_tokenizer, sample_membership
from rotelab.profiling.options import ProfileOptions
from rotelab.profiling.panel import ScoredPanel
from rotelab.profiling.profile import Profile
from rotelab.profiling.sample import choose_sample
from rotelab.report.examples import describe_breakdown, describe_examples, describe_tokens
from rotelab.report.membership import describe_membership
from rotelab.report.result import Result
from rotelab.runs.run import TrainingRun
from rotelab.settings.examples import BreakdownConfig, ExamplesConfig
from rotelab.stats.estimate import Estimate


def examples_of_panel(panel: pd.DataFrame, estimate: Estimate, config: BreakdownConfig) -> Result:
    """Ranks the sequences of anybody's panel, and breaks the effect down if asked."""
    labels = None
    if config.by:
        labels = panel_labels(panel, config.by) if config.labels is None else read_labels(config.labels, config.by)
    scores = Scores.of(panel, estimate)
    return describe_examples(rank_examples(scores), config.shown) + _broken_down(scores, labels)


def checked_labels(run: TrainingRun, options: ProfileOptions, config: ExamplesConfig) -> pd.Series | None:
    """Refuses what could not be done, before anything is trained or scored. Returns the user's own labels, if any."""
    if not (config.all or config.by):
        return None
    chosen = choose_sample(run, options)
    if config.all:
        require_rankable(run, chosen, options)
    if not config.by:
        return None
    if config.labels is None:
        panel_labels(chosen.assign(tokens=0, **run.sequence_columns(chosen["sequence"].to_numpy())), config.by)
        return None
    labels = read_labels(config.labels, config.by, run)
    number_groups(labels, chosen["sequence"].to_numpy(), chosen["cohort"].notna().to_numpy())
    return labels


def examples_of_profile(
    profile: Profile, options: ProfileOptions, config: ExamplesConfig, labels: pd.Series | None
) -> tuple[Result, ScoredPanel]:
    """Ranks a profile's sequences, shows the top ones' tokens, and measures membership in its sample.

    Also returns the profile's panel, with any unequal lengths, and with the work that `config.all` added.
    """
    run, sample, estimate = profile.run, profile.sample, profile.analysis.estimate
    scored = replace(profile.scored, panel=with_lengths(profile.scored.panel, sample))
    scores = Scores.of(scored.panel, estimate)
    membership = sample_membership(run, sample, scores)
    if config.all:
        sample, more = score_all(run, sample, options, run.steps)
        scores = Scores.of(with_lengths(more.panel, sample), estimate, is_estimated=False)
        scored = replace(scored, computed=scored.computed + more.computed, seconds=scored.seconds + more.seconds)
    if config.by and labels is None:
        labels = panel_labels(scores.table, config.by)
    examples = rank_examples(scores)

    may_load = run.checkpoints if config.tokens else []
    if config.tokens is None and scored.computed:  # Shading must not cost a cached job a model, or any job a download.
        may_load = [checkpoint for checkpoint in run.checkpoints if not checkpoint.download_bytes()]
    described = describe_examples(examples, config.shown)
    if config.shown and config.tokens is not False:
        tokens = token_gains(run, sample, examples.table.head(config.shown), may_load, options.scoring.batch_size)
        described += describe_tokens(examples, tokens, readable_tokenizer(run))
    described += _broken_down(scores, labels)
    return described + (describe_membership(membership, examples) if membership else Result()), scored


def _broken_down(scores: Scores, labels: pd.Series | None) -> Result:
    return (
        Result() if labels is None else describe_breakdown(break_down(scores, labels), scores.outcome, scores.direction)
    )
