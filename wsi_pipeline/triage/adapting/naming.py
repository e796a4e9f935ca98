"""Add a class that the networks do not know, such as an organism, from examples among the candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from wsi_pipeline.core.boxes import Flags, Indices
from wsi_pipeline.core.classes import CellClass, Role
from wsi_pipeline.detection.ranking import called_high_grade
from wsi_pipeline.models.ranking import Kind
from wsi_pipeline.triage.adapting.examples import SlideExamples, Truth
from wsi_pipeline.triage.adapting.fitting import labelled_loss, minimised
from wsi_pipeline.triage.adapting.pool import Pool

MIN_EXAMPLES = 10
_FREEDOM = 4
_REFERENCES, _OTHERS, _ELSEWHERE, _BESIDE = 1, 2, 1, 0.2
"""The most that these weigh beside the class's own examples: the references, cells that are known to be something else,
and unlabelled candidates on slides where the class is not marked, and on those where it is."""
_HIGH_GRADE_TAKEN = 0.05


def new_classes(slides: Sequence[SlideExamples], known: Sequence[CellClass]) -> list[CellClass]:
    """The labels' classes of finding that are not `known`, and that say more than that a cell is abnormal."""
    names = {each.name for each in known}
    found = {each for slide in slides for each in slide.labels.classes if each.role.is_finding and not each.is_generic}
    return sorted((each for each in found if each.name not in names), key=lambda each: each.name)


@dataclass(frozen=True)
class Naming:
    """What a pool shows of one class."""

    pool: Pool
    cell_class: CellClass
    label: Indices
    """For each candidate, a number for the label of this class that it lies on, or -1."""
    is_other: Flags
    """Known to be something else."""
    is_elsewhere: Flags
    """Nobody marked the class on its slide."""
    is_called_high: Flags
    is_high_grade: Flags
    """By its label, or else by the model on such a slide."""

    @classmethod
    def of(cls, pool: Pool, cell_class: CellClass) -> Self:
        classes = list(dict.fromkeys([cell_class, *(each for slide in pool.slides for each in slide.labels.classes)]))
        kinds = np.concatenate([slide.labelled_as(classes) for slide in pool.slides])
        rows = np.concatenate([slide.label_rows for slide in pool.slides])
        label = np.full(len(kinds), -1)
        label[kinds == 0] = np.unique(np.c_[pool.slide, rows][kinds == 0], axis=0, return_inverse=True)[1]
        # A negative slide may well hold organisms, and few people mark them all.
        elsewhere = ~np.isin(pool.slide, pool.slide[kinds == 0])
        is_sure = ~pool.diagnosed("negative")[pool.slide] | (cell_class.role == Role.ABNORMAL)
        is_other = (kinds > 0) & np.array([each.role != Role.IGNORE for each in classes])[kinds]
        is_other |= (pool.truth == Truth.BENIGN) & elsewhere & is_sure
        is_high = (kinds > 0) & np.array([each.is_high_grade for each in classes])[kinds]
        called_high = np.concatenate([called_high_grade(slide.cells) for slide in pool.slides])
        is_high |= called_high & elsewhere & ~is_other & ~pool.diagnosed("negative")[pool.slide]
        return cls(pool, cell_class, label, is_other, elsewhere, called_high, is_high)

    @property
    def yields(self) -> bool:
        """Whether the lab has too few high-grade cells to show that they would keep their name."""
        return not self.cell_class.is_high_grade and int(self.is_high_grade.sum()) < MIN_EXAMPLES

    @property
    def examples(self) -> int:
        return int(self.label.max(initial=-1)) + 1

    def fit(self, used: Flags) -> np.ndarray:
        """The class's logit, as a layer in the pool's basis, from the `used` candidates."""
        references = self.pool.references
        own, unknown = used & (self.label >= 0), (self.label < 0) & ~self.is_other
        weights = np.zeros(len(used))
        weights[own] = 1 / np.sqrt(np.bincount(self.label[own])[self.label[own]])
        total = weights.sum()
        rivals = self.is_other, unknown & self.is_elsewhere, unknown & ~self.is_elsewhere
        for rival, most in zip(rivals, (_OTHERS, _ELSEWHERE, _BESIDE), strict=True):
            weights[rival & used] = min(1, most, most * total / max(1, int(np.count_nonzero(rival & used))))
        rows, count = np.flatnonzero(weights), len(references.kinds)
        design = np.vstack([self.pool.design[rows], references.features])
        of_cells = labelled_loss(
            np.append(own[rows], np.zeros(count, bool)),
            np.append(weights[rows], np.full(count, _REFERENCES * total / max(1, count))),
        )

        def loss(layer: np.ndarray) -> tuple[float, np.ndarray]:
            value, slopes = of_cells(design @ layer.astype(np.float32))
            return value, slopes.astype(np.float32) @ design

        layer = minimised(loss, np.full(design.shape[1], _FREEDOM))
        if not self.cell_class.is_high_grade:  # a high-grade cell under another name would no longer lift its slide
            ours = self.pool.design[used & self.is_high_grade]
            for guarded in (references.features[references.kinds == Kind.HIGH_GRADE], ours):
                layer[-1] -= max(0, np.quantile(guarded @ layer, 1 - _HIGH_GRADE_TAKEN)) if len(guarded) else 0
        return layer

    def named(self, logits: np.ndarray) -> tuple[int, int]:
        """How many of the class's labels get its name, and how many cells that are known to be something else."""
        is_named = (logits > 0) & ~(self.is_called_high & self.yields)
        return len(np.unique(self.label[is_named & (self.label >= 0)])), int(is_named[self.is_other].sum())
