import numpy as np
import pytest
from scipy import stats

from rotelab.report.wording import format_interval
from rotelab.stats.basics import clustered_variance, fit_line, height_weights, mean_interval, skewed_mean_interval


def test_with_equal_clusters_the_variance_is_that_of_the_cluster_means():
    values = np.random.default_rng(0).normal(size=(12, 2))
    means = values.reshape(4, 3, 2).mean(axis=1)
    np.testing.assert_allclose(clustered_variance(values, np.repeat(list("abcd"), 3)), stats.sem(means) ** 2)
    assert clustered_variance(values[:, 0], range(12)) == pytest.approx(stats.sem(values[:, 0]) ** 2)
    assert np.isnan(clustered_variance(values[:, 0], np.zeros(12)))


def test_with_unequal_clusters_the_variance_is_unbiased():
    values = np.random.default_rng(0).normal(size=(20, 20_000))
    assert clustered_variance(values, [0] * 14 + [1] * 3 + [2, 3, 4]).mean() == pytest.approx(1 / 20, rel=0.03)


def test_the_interval_of_a_mean_and_the_line_are_scipys():
    levels, values = [1, 10, 30, 1000], [0.1, 0.4, 0.3, 0.9]
    assert tuple(mean_interval(values)[1:]) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    line, expected = fit_line(levels, values), stats.linregress(np.log10(levels), values)
    assert (line.slope, line.intercept, line.r2) == pytest.approx((*expected[:2], expected.rvalue**2))
    assert height_weights(levels, 1e4) @ values == pytest.approx(expected.intercept + 4 * expected.slope)


def test_a_skewed_or_bounded_mean_is_widened_on_the_side_that_needs_it():
    values = [0.1, 0.2, 0.3, 0.5, 3]
    plain, skewed = mean_interval(values), skewed_mean_interval(values)
    assert skewed["lower"] == plain["lower"] and skewed["upper"] > plain["upper"]
    assert skewed_mean_interval([1] * 16, (0, 1)).tolist() == pytest.approx([1, 0.816, 1], abs=1e-3)


def test_an_interval_in_words():
    assert format_interval(0.2, -0.001, 0.4, "+.0%") == "+20% (95% interval +0% to +40%)"
    assert format_interval(0.21, -1e-16, 0.4, unit="bits") == "0.21 bits (95% interval 0 to 0.4)"
    assert (
        format_interval(0.5, np.nan, np.nan, ".0%", detail="1 seed") == "50% (too little data for an interval; 1 seed)"
    )
