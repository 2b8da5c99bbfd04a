"""Deciding how many rows a job holds out."""

from chainrule.errors import InvalidInput
from chainrule.training.design import folds_for
from chainrule.training.request import JobRequest
from chainrule.training.splits import Split

DEFAULT_FRACTION = 0.2
# Fewer held-out rows than this would leave are too noisy to choose an epoch by.
_FEWEST_ROWS_TO_SPLIT = 20


def choose_split(
    request: JobRequest,
    seed: int,
    rows: int,
    values_per_row: int,
    *,
    designed: bool,
    has_test: bool,
) -> Split:
    split_seed = seed if request.split_seed is None else request.split_seed
    split = Split(seed=split_seed, shuffle=request.shuffle)
    # A promotion is judged on rows that the new version has not trained on.
    must_spare = bool(
        request.promote and not (request.promote.dataset or request.validation_dataset or has_test)
    )
    changes: dict[str, object] = {}
    if request.folds:
        if request.folds > rows:
            message = f"There are {rows} rows, too few for {request.folds} folds. Use fewer folds."
            raise InvalidInput(message, field="folds")
        used = tuple(range(request.folds)) if request.fold is None else (request.fold,)
        changes = {"folds": request.folds, "used_folds": used}
    elif request.validation_split is not None:
        leaves_rows = rows * (1 - request.validation_split) >= 1
        if not leaves_rows and rows >= _FEWEST_ROWS_TO_SPLIT:
            raise InvalidInput(
                f"validation_split is the share to hold out, and {request.validation_split} leaves "
                f"none of the {rows} rows to train on. Use a smaller one, such as 0.2.",
                field="validation_split",
            )
        changes = {"fraction": request.validation_split * leaves_rows}
    elif request.validation_dataset is None and rows >= _FEWEST_ROWS_TO_SPLIT:
        # A promotion takes the holder's split_seed, which alone is no reason to hold rows out.
        is_shared = must_spare or (request.split_seed is not None and not request.promote)
        if designed and request.shuffle and not is_shared:
            folds, networks = folds_for(rows, values_per_row)
            changes = {"folds": folds, "used_folds": tuple(range(networks))}
        elif designed or is_shared or wants_validation(request):
            changes = {"fraction": DEFAULT_FRACTION}
    split = split.model_copy(update=changes)
    if must_spare and (split.networks > 1 or not split.held_out_count(rows)):
        raise InvalidInput(
            "promote compares versions on rows that neither trained on, and this job trains on "
            "every row. Name a dataset to compare on, or give a validation_split.",
            field="promote.dataset",
        )
    return split


def wants_validation(request: JobRequest) -> bool:
    callbacks = [request.early_stopping, request.reduce_lr_on_plateau]
    monitors = [
        callback.get("monitor", "val_loss") if isinstance(callback, dict) else "val_loss"
        for callback in callbacks
        if callback not in (None, False)
    ]
    return request.epochs is None or any(str(name).startswith("val_") for name in monitors)
