"""Rows are taken by position, from every kind of table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import coo_matrix, csr_array

from dsurv.data.covariates import dense, read_covariates, take_rows

X = np.arange(8.0).reshape(4, 2)
COLUMNS = {"a": X[:, 0], "b": X[:, 1]}


@pytest.mark.parametrize(
    "table",
    [
        X,
        X.tolist(),
        csr_array(X),
        coo_matrix(X),
        pd.DataFrame(COLUMNS, index=[3, 2, 1, 0]),
        pl.DataFrame(COLUMNS),
        pa.table(COLUMNS),
    ],
    ids=["array", "list", "csr", "coo", "pandas", "polars", "arrow"],
)
def test_rows_are_taken_by_position(table):
    rows = np.array([3, 0, 0])
    taken = take_rows(table, rows)
    assert type(taken) is type(table) or taken.format == "csr"
    np.testing.assert_array_equal(dense(read_covariates(taken).values), X[rows])
