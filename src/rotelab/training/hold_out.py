"""Sets examples aside at random, before training, to serve as controls."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from torch.utils.data import Subset

from rotelab.data.shuffle import shuffled
from rotelab.errors import require


def hold_out(dataset: Any, share: float = 0.1, seed: int = 0) -> tuple[Any, Any]:
    """Splits a data set at random into examples to train on and examples to hold out.

    Args:
        dataset: A `datasets.Dataset`, a DataFrame, an array or tensor, a list, a dict of columns or a torch data set.
        share: The share to hold out. A few hundred examples are enough for most runs.
        seed: The same seed gives the same split on any machine.

    Returns:
        The two parts, each of the data set's own kind and in its own order.

    Example:
        >>> train, held_out = rotelab.hold_out(dataset, share=0.1, seed=0)
    """
    columns = list(dataset.values()) if isinstance(dataset, Mapping) else [dataset]
    require(
        columns and all(hasattr(column, "__len__") for column in columns) and not isinstance(dataset, str),
        "hold_out needs a data set with a length, not a stream",
    )
    require(
        len(set(map(len, columns))) == 1 and not (isinstance(dataset, Mapping) and hasattr(columns[0], "select")),
        "hold_out needs one data set, such as dataset['train'], or columns of one length",
    )
    require(0 < share < 1, f"share must lie between 0 and 1, not {share}")
    count = len(columns[0])
    size = round(share * count)
    require(0 < size < count, f"a share of {share} of {count:,} examples leaves one of the two parts empty")
    held, kept = np.split(shuffled(np.arange(count), seed, "hold out"), [size])
    return _select(dataset, np.sort(kept)), _select(dataset, np.sort(held))


def _select(dataset: Any, numbers: np.ndarray) -> Any:
    if isinstance(dataset, Mapping):
        return {name: _select(column, numbers) for name, column in dataset.items()}
    if hasattr(dataset, "iloc"):
        return dataset.iloc[numbers].reset_index(drop=True)
    if hasattr(dataset, "column_names"):  # A `datasets.Dataset`, or an Arrow table.
        return dataset.select(numbers) if hasattr(dataset, "with_format") else dataset.take(numbers)
    if hasattr(dataset, "shape"):
        return dataset[numbers]
    if isinstance(dataset, list | tuple):
        return [dataset[number] for number in numbers]
    return Subset(dataset, numbers.tolist())
