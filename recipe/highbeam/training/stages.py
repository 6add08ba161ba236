"""A config's training as stages: runs of epochs with the same network and options. Most have just one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from highbeam.config import Config
from highbeam.errors import HighbeamError, suggest
from highbeam.training.growth import same
from highbeam.training.options import TrainOptions

_FOR_THE_WHOLE_RUN = ("num_epochs", "model", "tf_log_dir", "save_interval", "cleanup_old_models")


@dataclass(frozen=True)
class Stage:
    epochs: range
    options: TrainOptions
    copy_param_mode: str  # how it takes over from the stage before


def plan_stages(config: Config, num_epochs: int) -> list[Stage]:
    """All stages, so that a mistake in a late one shows before training starts."""
    stages: list[Stage] = []
    last_network = last_overrides = None
    for epoch in range(1, num_epochs + 1):
        network, overrides = config.network(epoch), config.epoch_overrides(epoch)
        overrides.pop("learning_rate", None)  # an input of the compiled step, so it needs no new stage
        same_network = same(network, last_network)
        if same_network and same(overrides, last_overrides):
            stages[-1] = replace(stages[-1], epochs=range(stages[-1].epochs.start, epoch + 1))
        else:
            mode = "ifpossible" if same_network else config.copy_param_mode(epoch)
            stages.append(Stage(range(epoch, epoch + 1), _overridden(config, overrides, epoch), mode))
        last_network, last_overrides = network, overrides
    return stages


def _overridden(config: Config, overrides: Mapping[str, Any], epoch: int) -> TrainOptions:
    try:
        valid = set(TrainOptions.names()).difference(_FOR_THE_WHOLE_RUN)
        for name in overrides.keys() - valid:
            raise HighbeamError(f"{name!r} is no option that can change with the epoch. {suggest(name, valid)}")
        return TrainOptions.from_settings({**config, **overrides})
    except HighbeamError as error:
        raise HighbeamError(f"'#config' of epoch {epoch}: {error}") from None
