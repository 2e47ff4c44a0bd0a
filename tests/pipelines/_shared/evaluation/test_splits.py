import numpy as np

from sipcv.pipelines._shared.evaluation.splits import choose_folds


def test_choose_folds_holds_out_events_without_splitting_groups():
    events = np.repeat(list("abcd"), 10).astype(object)
    labels = np.arange(40) % 2 > 0
    groups = np.arange(40)
    groups[39] = 0

    folds, _ = choose_folds(labels, groups, events, fold_count=5, seed=0, task_name="flood")

    assert folds[39] == folds[0]
    event_fold_pairs = set(zip(events[:39], folds[:39], strict=True))
    assert len(event_fold_pairs) == len(set(folds)) == 4
