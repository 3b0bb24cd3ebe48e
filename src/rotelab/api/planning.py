"""What a profile would cost, and how large its sample should be."""

from pathlib import Path

from rotelab.profiling.options import ProfileOptions
from rotelab.profiling.panel_files import read_panel
from rotelab.profiling.plan import plan_profile, size_samples
from rotelab.report.plan import describe_plan, describe_sizes
from rotelab.report.result import Result
from rotelab.runs.run import TrainingRun


def plan_run(
    run: TrainingRun, options: ProfileOptions, pilot: str | None, effect: float | None, power: float
) -> Result:
    """Plans a profile. With the panel of a `pilot`, also gives its precision, and the sample that shows `effect`."""
    plan = plan_profile(run, options)
    if pilot is None:
        return describe_plan(plan)
    panel = read_panel(Path(pilot).expanduser(), options.estimator).table
    return describe_plan(plan) + describe_sizes(plan, *size_samples(panel, run, options, effect, power), effect, power)
