"""The names in a folder that a recorder or `rotelab train` writes."""

FORMAT = 1
MARK = "recording.json"  # Only a recorder writes it.
LOG = "log"
CHECKPOINTS = "checkpoints"
ORDER = "order.parquet"
HISTORY = "training.parquet"
SEQUENCES = "sequences.parquet"
HELD_OUT = "held_out.parquet"
SAMPLE = "sample.parquet"  # What is scored during training.
SCORES = "scores"
ARRAY = "rows.npy"  # From `train`, in place of SEQUENCES.
HELD_OUT_NUMBERS = "held_out.npy"  # From `train`, where the held-out sequences are not simply those left over.

RECORDED = (LOG, CHECKPOINTS, ORDER, HISTORY, SEQUENCES, HELD_OUT, SAMPLE, SCORES)
