"""Run by benchmarks.tables in the peers' environment: one peer with its defaults, on one table.

Usage: tables_peers.py PEER TASK TRAIN.csv TEST.csv, where the last column is the target.
"""

import json
import sys
import time

import pandas as pd
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def catboost(classifies):
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if classifies else CatBoostRegressor
    return kind(verbose=False, allow_writing_files=False)


def boosting(classifies):
    kind = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
    return kind(random_state=0)


def mlp(classifies):
    inputs = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
        sparse_threshold=0,
    )
    if classifies:
        return make_pipeline(inputs, MLPClassifier(random_state=0))
    network = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    return make_pipeline(inputs, network)


def realmlp(classifies):
    import pytabkit

    kind = pytabkit.RealMLP_TD_Classifier if classifies else pytabkit.RealMLP_TD_Regressor
    return kind(random_state=0, verbosity=0)


def main(peer, task, *paths):
    train, test = (pd.read_csv(path, na_values="?") for path in paths)
    table = pd.concat([train, test], ignore_index=True)
    x, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    rows, classifies = len(train), task == "classification"
    peers = {each.__name__: each for each in (catboost, boosting, mlp, realmlp)}
    model = peers[peer](classifies)
    if peer == "catboost":
        labels = list(x.select_dtypes("category"))
        x[labels] = x[labels].astype(object).fillna("").astype(str)
        model.set_params(cat_features=labels)
    started = time.perf_counter()
    model.fit(x[:rows], y[:rows])
    seconds = time.perf_counter() - started
    if classifies:
        error = log_loss(y[rows:], model.predict_proba(x[rows:]))
    else:
        error = root_mean_squared_error(y[rows:], model.predict(x[rows:]))
    print(json.dumps({"error": error, "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
