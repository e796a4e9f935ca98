"""What one round's network adds for the next: hard negatives, clear nuclei, and labels for abnormal slides."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby

import numpy as np
import torch

from wsi_pipeline.core.boxes import as_boxes
from wsi_pipeline.core.classes import CellClass
from wsi_pipeline.detection.calibration import logit
from wsi_pipeline.detection.crops import read_crops
from wsi_pipeline.models.architecture import BATCH_CELLS, LookDesign
from wsi_pipeline.models.second_look import SecondLook
from wsi_pipeline.training.specimens.specimen import Answer
from wsi_pipeline.training.specimens.spots import Outline, Pool, Pools, Spot

_NEGATIVES = (Pool.NORMAL, Pool.BETWEEN_LABELS, Pool.NEGATIVE_SLIDE, Pool.OUTLINED, Pool.NO_NUCLEUS)
_MINED_PER_POOL, _MINED_SHARE = 8_000, 0.55
_HAZY_WEIGHT, _UNDIAGNOSED_SCORE = 0.15, 0.3
_LIKELY_PER_MM2 = 200


@dataclass(frozen=True)
class Teacher:
    network: SecondLook
    design: LookDesign
    classes: Sequence[CellClass]
    dtype: torch.dtype

    def taught(self, pools: Pools) -> Pools:
        result = {pool: self._mined(pool, spots) if pool in _NEGATIVES else spots for pool, spots in pools.items()}
        clear: Pools = defaultdict(list)
        for pool in {Pool.NORMAL, Pool.LOW_GRADE, Pool.HIGH_GRADE}.intersection(pools):
            outlines = list(self._clear_outlines(pools[pool]))
            for spot, outline in zip(pools[pool], outlines, strict=True):
                if outline and pool == Pool.NORMAL and 15 < outline.area < 55:
                    clear[pool].append(spot._replace(weight=1, outline=outline))
                elif outline and pool != Pool.NORMAL and outline.area > 42:
                    clear[pool].append(spot._replace(weight=1 + (pool == Pool.HIGH_GRADE), outline=outline))
            if pool != Pool.NORMAL:  # a finding whose nucleus cannot be made out teaches that any dark blot is one
                pairs = zip(pools[pool], outlines, strict=True)
                result[pool] = [
                    spot if seen else spot._replace(weight=spot.weight * _HAZY_WEIGHT) for spot, seen in pairs
                ]
        result[Pool.CLEAR_NORMAL] = clear[Pool.NORMAL]
        result[Pool.CLEAR_ABNORMAL] = clear[Pool.LOW_GRADE] + clear[Pool.HIGH_GRADE]
        result[Pool.LIKELY] = self._likely(pools[Pool.SUSPECT]) if Pool.SUSPECT in pools else []
        return {pool: spots for pool, spots in result.items() if spots}

    def _mined(self, pool: Pool, spots: list[Spot]) -> list[Spot]:
        """What the network takes for a finding weighs more, unless it may well be right."""
        weights, scores = np.array([spot.weight for spot in spots]), np.full(len(spots), 1e-6)
        rows = np.sort(np.argsort(-weights, kind="stable")[:_MINED_PER_POOL])
        found, is_high, _ = self._examined([spots[row] for row in rows])
        may_be_right = (pool == Pool.OUTLINED) & is_high & (found > _UNDIAGNOSED_SCORE)
        scores[rows] += np.minimum(found, 0.6) * ~may_be_right
        weights = (1 - _MINED_SHARE) * weights / weights.sum() + _MINED_SHARE * scores / scores.sum()
        mined = [spot._replace(weight=weight) for spot, weight in zip(spots, weights.tolist(), strict=True)]
        for row in rows[may_be_right].tolist():
            mined[row] = mined[row]._replace(answer=Answer.UNKNOWN)
        return mined

    def _clear_outlines(self, spots: list[Spot]) -> Iterator[Outline | None]:
        """The sharper half."""
        masks = self._examined(spots)[2]
        areas, sharpness = self._measured(masks)
        step, is_clear = self._step(masks), sharpness > np.median(sharpness)
        for spot, mask, area, clear in zip(spots, masks, areas.tolist(), is_clear, strict=True):
            zoom = step / np.array(spot.slide.canvas.slide_mpp)
            to_level0 = np.column_stack([np.diag(zoom), spot.place - zoom * (len(mask) - 1) / 2])
            yield Outline((mask > 0.5).astype(np.float32), to_level0, 1, area) if clear else None

    def _likely(self, spots: list[Spot]) -> list[Spot]:
        """Cells with a clear, enlarged nucleus, on which both networks agree, and that fit their slide's grade."""
        scores, is_high, masks = self._examined(spots)
        areas, sharpness = self._measured(masks)
        joined = (logit(scores) + logit(np.array([spot.weight for spot in spots]))) / 2
        if not (agreed := joined > 0.5).any():
            return []
        chosen = agreed & (scores > 0.43) & (areas > 35) & (sharpness > 0.95 * np.median(sharpness[agreed]))
        likely, counts = [], Counter[int]()
        for row in np.flatnonzero(chosen)[np.argsort(-joined[chosen])].tolist():
            slide, low_slide = spots[row].slide, spots[row].slide.known.grade == "low"
            if counts[id(slide)] < max(3, _LIKELY_PER_MM2 * slide.mm2) and not (low_slide and is_high[row]):
                counts[id(slide)] += 1
                answer = Answer.HIGH_GRADE if is_high[row] else Answer.LOW_GRADE if low_slide else Answer.ABNORMAL
                likely.append(spots[row]._replace(answer=answer))
        per_patient = Counter(spot.slide.group for spot in likely)
        return [spot._replace(weight=per_patient[spot.slide.group] ** -0.5) for spot in likely]

    def _examined(self, spots: Sequence[Spot]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each spot's score, whether its grade is high, and the probabilities of its nucleus's mask."""
        device, parts = self.network.position.device, []
        for crops in batched(self._crops(spots), BATCH_CELLS):
            with torch.inference_mode(), torch.autocast(device.type, self.dtype, self.dtype != torch.float32):
                logits, masks, _ = self.network(torch.from_numpy(np.stack(crops)).to(device))
            parts.append((logits.softmax(1)[:, 1:].cpu().numpy(), masks[:, 0].sigmoid().cpu().numpy()))
        probabilities, outlines = (np.concatenate(each) for each in zip(*parts, strict=True))
        scores = probabilities[:, [each.role.is_finding for each in self.classes]].sum(1)
        return scores, probabilities[:, [each.is_high_grade for each in self.classes]].sum(1) > scores / 2, outlines

    def _crops(self, spots: Sequence[Spot]) -> Iterator[np.ndarray]:
        for _, neighbours in groupby(spots, lambda spot: id(spot.slide)):
            on_slide = list(neighbours)
            points = as_boxes(np.tile([spot.place for spot in on_slide], 2))
            yield from read_crops(on_slide[0].slide.canvas, points, self.design.crop_size, self.design.mpp)[0]

    def _measured(self, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The areas in µm², and how sharp each mask is, from 0 to 1."""
        inside = masks > 0.5
        sharpness = (masks * inside).sum((1, 2)) / (masks > 0.1).sum((1, 2)).clip(1)
        return inside.sum((1, 2)) * self._step(masks) ** 2, sharpness

    def _step(self, masks: np.ndarray) -> float:
        return float(self.design.crop_size * self.design.mpp / masks.shape[1])
