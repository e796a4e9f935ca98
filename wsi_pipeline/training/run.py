"""One run of `train`: plan it, fit the networks, try them against the starting model, and write the better one."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from wsi_pipeline.core.classes import CellClass
from wsi_pipeline.core.errors import FileError
from wsi_pipeline.detection.engine import Engine
from wsi_pipeline.detection.whole import detect_slide
from wsi_pipeline.evaluation.comparing import common_rule, compare, labelled_part
from wsi_pipeline.evaluation.metrics import curves, recall
from wsi_pipeline.evaluation.verdict import Verdict, rival_name
from wsi_pipeline.models.card import UNCALIBRATED, DetectorCard, Provenance, model_digest
from wsi_pipeline.models.detector import Detector
from wsi_pipeline.models.hardware import choose_dtype
from wsi_pipeline.models.weights import load_detector, save_model
from wsi_pipeline.tiling.index import SlideIndex
from wsi_pipeline.training.adapting import choose_ranking, write_adapted
from wsi_pipeline.training.design import added_findings, marked_findings
from wsi_pipeline.training.logbook import logged_progress
from wsi_pipeline.training.plan import NO_VALIDATION, LookPlan, TrainingPlan, describe_plan, make_plan, plan_second_look
from wsi_pipeline.training.processes import train_in_processes
from wsi_pipeline.training.provenance import new_provenance, with_verdict
from wsi_pipeline.training.renaming import write_with_classes
from wsi_pipeline.training.resuming import finish_run, remove_saved_state, run_folder
from wsi_pipeline.training.rounds import without_second_look
from wsi_pipeline.training.second_look.rounds import add_second_look
from wsi_pipeline.training.settings import Round, TrainSettings
from wsi_pipeline.training.surveying import examples_of, reference_cells, survey
from wsi_pipeline.training.trial import Trial, halves, naming_note
from wsi_pipeline.training.validation import best_threshold, fit_calibration, validation_curve, validation_slides

REJECTED = "rejected.safetensors"
_UNVALIDATED_BLEND, _SURVEY_SHARE, _FAMILIAR_SCORE = 0.5, 0.1, 0.2
_PRIVATE_SETTINGS: dict[str, Any] = {
    "start": True,
    "teacher": True,
    "credit": True,
    "caveat": True,
    "second_look": {"outlines"},
}  # paths can carry names
_logger = logging.getLogger(__name__)
_Model = tuple[Detector, DetectorCard]


@dataclass(frozen=True)
class Run:
    data: Path
    output: Path
    folder: Path
    scratch: Path
    parent: Path | None
    inherited: Provenance
    settings: TrainSettings
    device: torch.device
    progress: bool
    _runs: list[Path] = field(default_factory=list)
    """The folders of its fits."""

    def rank_only(self, slides: Sequence[SlideIndex], parent: Path) -> DetectorCard:
        _logger.info("No finding is marked, so the networks stay as they are, and only the ranking learns.")
        engine, examples = self._engine(load_detector(parent)), []
        with logged_progress("Screening", self.progress) as advance:
            for slide in slides:
                part = slide if slide.known.diagnosis else labelled_part(slide)
                examples.append(examples_of(slide, detect_slide(engine, part)[0], len(slides)))
                advance(len(examples), len(slides))
        adaptation = choose_ranking(examples, engine.card, rival_name(parent))
        _logger.debug(adaptation.verdict.sentence)
        return write_adapted(parent, self.output, adaptation, [slide.canvas.fingerprint for slide in slides])

    def plan(
        self, slides: Sequence[SlideIndex], held_out: Sequence[SlideIndex], card: DetectorCard, started: float
    ) -> tuple[TrainingPlan, LookPlan | None]:
        start, keeps_classes = self.parent, False
        added: tuple[CellClass, ...] = ()
        if self.parent:
            old = DetectorCard.read(self.parent).classes
            keeps_classes, added = set(old) <= set(card.classes), added_findings(slides, old, card.classes)
            if gone := [each.name for each in old if each not in card.classes]:
                _logger.warning(f"The labels' own classes take the place of the starting model's {', '.join(gone)}.")
            if old != card.classes and (keeps_classes or self._finds_the_labels(self.parent, slides)):
                write_with_classes(self.parent, card.classes, slides, start := self.scratch / "start.safetensors")
            elif old != card.classes:  # its scores were of other cells
                card, added = DetectorCard(**card.model_dump(exclude={"threshold", "calibration"})), ()
        plan = make_plan(slides, held_out, card, start, self.settings, self.device, started, keeps_classes)
        return plan_second_look(replace(plan, added=added), self.data)

    def train(self, plan: TrainingPlan, look: LookPlan | None) -> DetectorCard:
        _logger.info(describe_plan(plan, look))
        trial = Trial(self._engine(load_detector(self.parent)), rival_name(self.parent)) if self.parent else None
        folds = halves(plan.train, self.inherited.seen) if trial and self.settings.val_share and not plan.val else []
        verdict = None
        if trial and folds:
            verdict = self._cross_validated(trial, plan, look, folds)
            if not self._wins(verdict, plan):
                return self._keep_parent(plan, verdict)
            plan, look = _timed(plan, look, 1)
        elif trial and plan.val:
            _report_start(trial, plan.val)
        elif self.settings.val_share and not plan.val:
            _logger.info(f"The last weights are kept, since {NO_VALIDATION}.")
        is_unchecked = not (folds or plan.val or plan.correcting or self.settings.rounds or (look and look.only))
        if trial and is_unchecked and trial.parent.card.classes == plan.card.classes:
            _logger.info("With nothing to validate on, the detector ends half-way between its start and its result.")
            plan = replace(plan, rounds=(Round(blend=_UNVALIDATED_BLEND),))

        detector, card = self._fit(plan, look)
        if trial and not verdict:
            trial.add(engine := self._engine((detector, card)), plan.val)
            verdict = trial.verdict(card.threshold) if plan.val else trial.unvalidated()
            verdict = trial.silenced(engine) or verdict
            if not self._wins(verdict, plan):
                with suppress(FileError):
                    save_model(self.folder / REJECTED, detector.state_dict(), card)
                    verdict = verdict.noting(f"What it learned is kept beside the log, as {REJECTED}.")
                return self._keep_parent(plan, verdict)
        if verdict and verdict.outcome == "no gain":
            sentence = f"No measurable gain over {verdict.rival}, but it is no worse, and knows your classes."
            verdict = replace(verdict, sentence=sentence)
        if trial and verdict and (added := marked_findings(plan.train) - set(trial.parent.card.classes)):
            engine, megapixels = self._engine((detector, card)), _SURVEY_SHARE * plan.survey_megapixels
            in_order = (each for each in card.classes if each in added)
            verdict = verdict.noting(*(naming_note(engine, plan.train, each, megapixels) for each in in_order))
        return self._write((detector, self._with_references((detector, card), plan)), verdict)

    def _fit(self, plan: TrainingPlan, look: LookPlan | None) -> _Model:
        settings = self.settings
        inputs = plan.card, plan.calibration, settings, self.inherited.parents, _facts(plan.train), _facts(plan.val)
        self._runs.append(run := run_folder(self.folder, *inputs))
        if look and look.only and plan.parent:
            weights, curve = dict(without_second_look(plan.parent)[0].state_dict()), None
        else:
            with logged_progress("Training", self.progress) as advance:
                weights, curve = train_in_processes(plan, run, advance)
        calibration = settings.calibration or (curve and fit_calibration(curve)) or plan.calibration
        card = plan.card.model_copy(update={"calibration": calibration})
        if look:
            with logged_progress("Second look", self.progress) as advance:
                detector, card = add_second_look(weights, card, plan, look, run, advance)
            calibration = UNCALIBRATED  # the new curve is of final scores
            curve = validation_curve(self._engine((detector, card)), plan.val) if plan.val else None
        else:
            (detector := Detector(card.architecture, len(card.classes)).eval()).load_state_dict(weights)
        training = settings.model_dump(mode="json", exclude=_PRIVATE_SETTINGS, exclude_defaults=True)
        if curve and curve.truths.any():
            training["validation_AP50"] = round(curve.average_precision(), 1)
        seen = [*plan.train, *(each.slide for each in plan.outlined)]
        thresholds = settings.threshold, best_threshold(curve, calibration) if curve else None, card.threshold
        threshold = next(choice for choice in thresholds if choice is not None)
        provenance = self._provenance(seen, plan.val, training)
        return detector, card.model_copy(update={"provenance": provenance, "threshold": threshold})

    def _cross_validated(
        self, trial: Trial, plan: TrainingPlan, look: LookPlan | None, folds: Sequence[Sequence[SlideIndex]]
    ) -> Verdict:
        _logger.info("Too few patients to set some aside, so each half of them is left out of a run of its own first.")
        tested = [validation_slides(fold, plan.card.overlap, plan.survey_megapixels / len(folds)) for fold in folds]
        _report_start(trial, [slide for each in tested for slide in each])
        for number, (fold, slides) in enumerate(zip(folds, tested, strict=True)):
            groups = {slide.group for slide in fold}
            rest = replace(plan, train=[slide for slide in plan.train if slide.group not in groups])
            model = self._fit(*_timed(rest, look, 1 / (len(folds) + 1 - number)))
            trial.add(self._engine(model), slides)
        return trial.silenced(self._engine(model)) or trial.verdict(model[1].threshold)

    def _wins(self, verdict: Verdict, plan: TrainingPlan) -> bool:
        """A model that brings classes, which the parent cannot name, need only be as good."""
        if verdict.outcome == "unproven":
            return verdict.is_ahead or not verdict.rows
        brings_classes = self.parent is not None and DetectorCard.read(self.parent).classes != plan.card.classes
        return verdict.outcome == "better" or (brings_classes and verdict.is_ahead)

    def _keep_parent(self, plan: TrainingPlan, verdict: Verdict) -> DetectorCard:
        """Under the lab's own names, if its labels only renamed what the parent finds."""
        parent = self.parent or Path()
        is_renamed = plan.parent != parent and not set(DetectorCard.read(parent).classes) <= set(plan.card.classes)
        detector, card = load_detector(plan.parent if plan.parent and is_renamed else parent)
        if verdict.outcome == "unproven":
            verdict = replace(verdict, outcome="no gain", sentence=f"No measurable gain: keep {verdict.rival}.")
        changes: dict[str, Any] = {"provenance": self._provenance((), (), card.provenance.training)}
        changes |= {} if is_renamed else {"networks": card.networks or model_digest(parent)}
        changes |= {} if self.settings.threshold is None else {"threshold": self.settings.threshold}
        verdict = verdict.noting(f"The file gives the answers of {verdict.rival}.")
        return self._write((detector, card.model_copy(update=changes)), verdict)

    def _with_references(self, model: _Model, plan: TrainingPlan) -> DetectorCard:
        """Reading for them takes no more than a small share of the run."""
        learned = plan.steps * plan.batch_size * plan.crop_size**2 / 1e6
        megapixels = min(plan.survey_megapixels * (0.5 if self.settings.minutes else 1), _SURVEY_SHARE * learned)
        if self.settings.second_look and self.settings.second_look.only and not self.settings.minutes:
            megapixels = plan.survey_megapixels
        return model[1].model_copy(update={"references": reference_cells(self._engine(model), plan.train, megapixels)})

    def _write(self, model: _Model, verdict: Verdict | None) -> DetectorCard:
        detector, card = model
        if verdict:
            _logger.debug(verdict.sentence)
            card = card.model_copy(update={"provenance": with_verdict(card.provenance, verdict)})
        finish_run(self._runs.pop(), self.output, detector.state_dict(), card)
        for run in self._runs:
            remove_saved_state(run)
        return card

    def _provenance(self, seen: Sequence[SlideIndex], tuned_on: Sequence[SlideIndex], training: Any) -> Provenance:
        return new_provenance(
            self.inherited,
            seen=(slide.canvas.fingerprint for slide in seen),
            tuned_on=(slide.canvas.fingerprint for slide in tuned_on),
            credit=self.settings.credit,
            caveat=self.settings.caveat,
            training=training,
        )

    def _finds_the_labels(self, parent: Path, slides: Sequence[SlideIndex]) -> bool:
        """Whether the lab's classes are new names for the cells that `parent` finds."""
        cases = [compare(*each) for each in survey(self._engine(load_detector(parent)), slides, 4)]
        return bool(cases and (recall(cases, "centre", _FAMILIAR_SCORE)["recall"] or 0) >= 0.3)

    def _engine(self, model: _Model) -> Engine:
        return Engine(*model, self.device, choose_dtype(self.device, self.settings.precision))


def _report_start(trial: Trial, slides: Sequence[SlideIndex]) -> None:
    cases = trial.baseline(slides)
    precision = curves(cases, [common_rule(cases)])[0].average_precision()
    _logger.info(f"To beat: {trial.rival} has an average precision of {precision:.1f} on the slides left out.")


def _timed(plan: TrainingPlan, look: LookPlan | None, share: float) -> tuple[TrainingPlan, LookPlan | None]:
    """With this share of the time that is left, divided between the networks as it was."""
    now, end = time.monotonic(), (look or plan).deadline
    if not plan.settings.minutes:
        return plan, look
    seconds = max(0, end - now) * share
    detectors = seconds * (look.detector_share if look else 1)
    return replace(plan, deadline=now + detectors), look and replace(look, deadline=now + seconds)


def _facts(slides: Sequence[SlideIndex]) -> list[object]:
    """All that training takes from the slides."""
    return [
        (canvas.fingerprint, canvas.zoom, own.classes, own.diagnosis, own.grade, own.boxes.tobytes(), own.complete.wkb)
        for canvas, own in ((slide.canvas, slide.known) for slide in slides)
    ]
