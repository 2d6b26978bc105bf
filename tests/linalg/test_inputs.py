"""Inputs as people really give them get the right answer, or an error with the true cause."""

import numpy as np
import pytest

import kappastar as ks
from kappastar.linalg.scalars import positive


def test_a_positive_number_may_be_an_array_with_no_axes():
    assert positive(np.array(2), "x") == positive(np.float32(2), "x") == 2.0
    for bad in np.array(0.0), np.array([2.0]), np.array("2"), np.nan, None:
        with pytest.raises(ks.InputError, match="x must be a finite number above 0"):
            positive(bad, "x")
