"""A setting that is asked for either takes effect or is refused."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.settings import Settings, read_config
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.settings import Optimisation

_logger = logging.getLogger(__name__)


def load_settings[Table: Settings](
    kind: type[Table], config: str | Path | None, arguments: Mapping[str, Any]
) -> tuple[Table, "Options"]:
    """From `config`, under those of a call's `arguments` that are settings and not None."""
    path = Path(config) if config else None
    keywords = {key: value for key, value in arguments.items() if key in kind.model_fields and value is not None}
    settings = kind.load(path, **keywords)
    return settings, Options(settings, path, keywords)


class Options:
    """Which of `settings` the caller named, as `keywords` or in the file `config`."""

    def __init__(self, settings: Settings, config: Path | None, keywords: Collection[str]) -> None:
        self.config, self._settings, self._keywords = config, settings, keywords
        self._configured = set(read_config(config).get(settings.table, {}) if config else ())

    def refuse_if(self, ineffective: object, key: str, reason: str) -> None:
        """Zero asks for nothing. A config serves many calls, so what it holds is only remarked on."""
        if not (ineffective and getattr(self._settings, key)):
            return
        if key in self._keywords:
            raise UsageError(f"{key} would have no effect: {reason}")
        if key in self._configured:
            _logger.warning(f"{self.config}: {key} has no effect: {reason}.")

    def check_scale(self, mpp: float | None, slides: Iterable[SlideIndex]) -> None:
        applied = mpp and any(math.isclose(slide.canvas.slide_mpp[0], mpp) for slide in slides)
        self.refuse_if(not applied, "mpp", "each slide's scale is fixed by its table, tile index or review log")

    def check_optimisation(self, settings: Optimisation) -> None:
        self.refuse_if(settings.optimizer != "sgd", "momentum", 'only the optimizer "sgd" uses it')
        self.refuse_if(settings.decay != "halving", "halving_period", 'only the decay "halving" uses it')
