import numpy as np
import pandas as pd
from support import GOLDEN

import rotelab


def test_red_means_memorised_for_every_outcome_and_doubtful_cells_are_muted():
    panel = pd.read_csv(GOLDEN / "equal.csv").assign(rank=lambda table: -table["loglik"])
    result = rotelab.estimate(panel, outcome=["loglik", "rank"])
    loglik, rank = (rotelab.plot(result, name).axes[0].images[0].get_array() for name in result.outcomes)
    np.testing.assert_allclose(loglik, rank)
    cells = result.cells.query("outcome == 'loglik'")
    pixels = np.asarray(loglik).reshape(-1, 4)[:, :3]
    assert (pixels[cells["lower"] > 0, 0] > pixels[cells["lower"] > 0, 2]).all()
    assert pixels[(cells["lower"] <= 0) & (cells["upper"] >= 0)].min() >= 0.7 > pixels.min()
