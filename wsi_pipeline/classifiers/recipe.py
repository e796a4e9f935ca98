"""The [classify] table, which lies over a recipe's own values."""

import tomllib
from importlib.resources import files
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from wsi_pipeline.classifiers.card import ALEXNET
from wsi_pipeline.classifiers.settings import Recipe
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.settings import Settings
from wsi_pipeline.training.options import Options

SHORT_BUDGET_MINUTES = 10
"""With no more time than this, a recipe's [short_budget] table applies: smaller frames give more steps."""
RECIPES = {file.name.removesuffix(".toml"): file for file in (files(__package__) / "recipes").iterdir()}
Magnification = Literal[40, 100, 200, 400]
Split = Literal["group", "picture"]


class DataSettings(Settings):
    """Which pictures there are, and what their classes mean."""

    table = "classify"
    crops: bool = False
    """The data is a detection data set, whose labelled cells are cut out. A COCO file or a tile index always is."""
    mpp: float | None = Field(None, gt=0)
    magnification: Magnification | None = None
    """Use only these of BreakHis's pictures."""
    normal: tuple[str, ...] | None = None
    """The classes that are no finding. Unset, the usual names tell."""


class ClassifySettings(DataSettings, Recipe):
    recipe: str
    folds: int = Field(5, ge=2)
    split: Split = "group"
    credit: str = ""

    @model_validator(mode="before")
    @classmethod
    def _over_recipe(cls, given: dict[str, Any]) -> dict[str, Any]:
        if (name := str(given.get("recipe"))) not in RECIPES:
            raise UsageError(f"--recipe must be one of {', '.join(sorted(RECIPES))}")
        recipe = tomllib.loads(RECIPES[name].read_text("utf-8"))
        short, minutes = recipe.pop("short_budget", {}), given.get("minutes")
        if (alexnet := recipe.pop(ALEXNET, {})) and given.get("backbone") == ALEXNET:
            return {**recipe, **alexnet, **given}
        return recipe | (short if isinstance(minutes, int | float) and minutes <= SHORT_BUDGET_MINUTES else {}) | given

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.frozen and self.channel_loss:
            raise UsageError("channel_loss trains the trunk, so it cannot be used with frozen")
        return self

    def check_recipe(self, options: Options) -> None:
        """Refuse what the rest of the recipe leaves without effect."""
        options.check_optimisation(self)
        options.refuse_if(self.steps, "epochs", "steps replaces it")
        options.refuse_if(self.backbone != ALEXNET, "weights", "only the backbone alexnet takes a file")
        options.refuse_if(not self.svm, "search", "it tunes an SVM, and this recipe has none")
        options.refuse_if(not self.channel_loss, "diversity", "it weighs a part of channel_loss, which is 0")
        for key in ("flip_and_rotate", "zoom", "shift", "stain"):
            options.refuse_if(self.frozen, key, "a frozen trunk's features are computed once; set frozen=false")
