"""The learning rate of an epoch and of a step. Both follow from the scores so far, so there is no state to restore."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from highbeam.errors import HighbeamError
from highbeam.training.options import TrainOptions
from highbeam.training.scores import EpochScores, find_measure


def epoch_rate(options: TrainOptions, history: Sequence[EpochScores], pretrain_epochs: int = 0) -> float:
    """The rate of the epoch that follows `history`."""
    epoch = len(history) + 1
    if pretrain_epochs and not options.use_learning_rate_control_always and epoch <= pretrain_epochs + 1:
        return (options.pretrain_learning_rate if epoch <= pretrain_epochs else None) or options.learning_rate
    if epoch in options.learning_rates:
        return options.learning_rates[epoch]
    if not history:
        return options.learning_rate
    rate = history[-1].learning_rate
    trend = None if _is_held(options, history) else _trend(options, history)
    if trend is None:
        return rate
    decay_above, grow_below = options.newbob_thresholds
    if trend > decay_above:
        return max(rate * options.newbob_learning_rate_decay, options.min_learning_rate)
    return rate * options.newbob_learning_rate_growth if trend < grow_below else rate


def step_rate(options: TrainOptions, rate: float, step: int, epoch: int, batch: int, batches: int) -> float:
    """The rate of one step, which is number `batch` (from 0) of `batches` in an epoch whose rate is `rate`."""
    if options.learning_rate_schedule:
        # Epochs may differ in length. Going by the pace so far, a schedule has no jumps and ends with the training.
        total_steps = round((step + 1) * options.num_epochs / (epoch - 1 + (batch + 1) / batches), 6)
        rate *= options.learning_rate_schedule.factor(step, total_steps)
    if options.dynamic_learning_rate:
        rate = float(
            options.dynamic_learning_rate(
                global_train_step=step,
                learning_rate=rate,
                epoch=epoch,
                epoch_continuous=epoch - 1 + batch / batches,
                network=None,
            )
        )
        if not 0 <= rate < math.inf:
            raise HighbeamError(f"dynamic_learning_rate gives {rate} at step {step}.")
    return rate


def _is_held(options: TrainOptions, history: Sequence[EpochScores]) -> bool:
    hold = options.learning_rate_control_min_num_epochs_per_new_lr
    return hold > 1 and (len(history) < hold or len({record.learning_rate for record in history[-hold:]}) > 1)


def _trend(options: TrainOptions, history: Sequence[EpochScores]) -> float | None:
    """How the measure has changed of late, or None if this is no time to act on it."""
    if options.learning_rate_control == "constant":
        return None
    window = 1
    if options.learning_rate_control == "newbob_multi_epoch":
        window = options.newbob_multi_num_epochs
        interval = options.newbob_multi_update_interval or window
        if len(history) % interval:
            return None
    recent = history[-window - 1 :]
    wanted = options.learning_rate_control_error_measure
    # An early stage of a growing network may lack the measure.
    keys = {find_measure(record.scores, wanted) or find_measure(record.scores) for record in recent}
    key = keys.pop()
    if len(recent) < 2 or keys or key is None:
        return None
    return fmean(_change(options, old.scores[key], new.scores[key], new.learning_rate) for old, new in pairwise(recent))


def _change(options: TrainOptions, old: float, new: float, rate: float) -> float:
    if options.learning_rate_control == "newbob_abs":
        return new - old
    # An error rate can reach zero.
    change = (new - old) / max(abs(old if options.newbob_relative_error_div_by_old else new), 1e-30)
    if options.learning_rate_control_relative_error_relative_lr and rate > 0:
        return change / (rate / options.learning_rate)
    return change
