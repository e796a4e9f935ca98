"""From DATA to stored cells with labels. A slide that has a result is not opened, unless it has a label file."""

import logging
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from wsi_pipeline.core.detections import Detections
from wsi_pipeline.core.errors import FileError, LabelError, UsageError
from wsi_pipeline.core.progress import progress_bar
from wsi_pipeline.datasets.entry import Entry
from wsi_pipeline.datasets.labelling import LabelSettings, resolve_classes, to_labels
from wsi_pipeline.datasets.loading import entry_facts, list_entries, load_data, load_entries
from wsi_pipeline.datasets.reviewed import decided_slides
from wsi_pipeline.decisions.log import SUFFIX
from wsi_pipeline.decisions.slides import SlideRef
from wsi_pipeline.pipeline.batch import screen_slides
from wsi_pipeline.pipeline.cluster import Cluster
from wsi_pipeline.pipeline.loaded import card_for
from wsi_pipeline.pipeline.settings import RunSettings
from wsi_pipeline.results.catalogue import WorklistRow, read_worklist
from wsi_pipeline.results.lookup import Lookup
from wsi_pipeline.results.store import cells_of
from wsi_pipeline.results.summary import Summary
from wsi_pipeline.slides.files import is_remote
from wsi_pipeline.slides.inputs import expand, is_index
from wsi_pipeline.tiling.labels import Labels

_logger = logging.getLogger(__name__)


class KnownSlide(NamedTuple):
    cells: Detections
    labels: Labels
    patient: str
    case: str
    fingerprint: str


class _Source(NamedTuple):
    """What one row, log or label file says of a slide."""

    entry: Entry
    labels: Labels | None = None
    """Those of a label file, which needs the slide itself."""


@dataclass(frozen=True)
class Gathered:
    """Iterating loads one slide at a time."""

    found: dict[Path, tuple[Summary, list[_Source]]]
    failures: list[str]
    others: list[tuple[Path, Summary]]
    """Results of the same networks that DATA says nothing of."""
    settings: RunSettings
    label_settings: LabelSettings

    def __iter__(self) -> Iterator[KnownSlide]:
        shapes = (shape for _, each in self.found.values() for entry, _ in each for shape in entry.decided or ())
        known = card_for(self.settings.resolved()).all_classes
        classes, point_um = resolve_classes(shapes, self.label_settings.classes, known), self.label_settings.point_um
        for folder, (summary, sources) in self.found.items():
            result, parts = cells_of(folder, summary), []
            for entry, labels in sources:
                if labels is None:
                    marks = to_labels(entry.decided or (), classes, result.facts.canvas, point_um, whole=False)
                    labels = replace(marks, **entry_facts(entry))
                parts.append(labels)
            fingerprint, joined = result.facts.canvas.fingerprint, _joined(parts)
            case = next((entry.case.casefold() for entry, _ in sources if entry.case), summary.case or fingerprint)
            yield KnownSlide(result.cells, joined, joined.patient or case, case, fingerprint)


@contextmanager
def gathered(
    data: Sequence[Path], results: Path, settings: RunSettings, config: Path | None, progress: bool
) -> Iterator[Gathered]:
    """Slides with no result are screened into `results`. One whose result there is another model's keeps that."""
    resolved, label_settings = settings.resolved(), LabelSettings.load(config)
    networks = card_for(resolved).networks or resolved.model_digest
    rows = [row for row in read_worklist(results) if not row.is_replaced] if results.is_dir() else []
    known, lookup = [row for row in rows if row.summary.assessment], Lookup(rows)
    sources = [source for each in data for source in _sources(each, known, settings, label_settings)]

    found: dict[Path, tuple[Summary, list[_Source]]] = {}
    with tempfile.TemporaryDirectory(prefix="wsi-pipeline-") as aside:
        unscreened: dict[Path, dict[str, list[_Source]]] = defaultdict(lambda: defaultdict(list))
        for source, row in ((each, row) for each in sources for row in _stored(each.entry, lookup)):
            mpp = source.entry.mpp or settings.mpp
            if row and _serves(row.summary, networks, mpp):
                found.setdefault(results / row.name, (row.summary, []))[1].append(source)
            elif row and row.summary.assessment:
                entry = replace(source.entry, mpp=mpp or row.summary.settings.get("mpp"))
                unscreened[Path(aside)][row.summary.source].append(source._replace(entry=entry))
            else:
                unscreened[results][row.summary.source if row else source.entry.source].append(source)
        failures = []
        for root, by_slide in unscreened.items():
            for folder, summary, its in _screened(by_slide, root, settings, progress):
                failures += [f"{summary.error}"] * (summary.assessment is None)
                if summary.assessment:
                    found.setdefault(folder, (summary, []))[1].extend(its)
        if not found:
            raise FileError(data[0], f"none of its slides could be screened. {failures[0]}")
        usable = ((results / row.name, row.summary) for row in known if _serves(row.summary, networks, None))
        yield Gathered(found, failures, [each for each in usable if each[0] not in found], settings, label_settings)


def _sources(data: Path, known: Sequence[WorklistRow], settings: RunSettings, labels: LabelSettings) -> list[_Source]:
    card = card_for(settings.resolved())
    if data.exists() and is_index(data):
        slides = load_data(data, labels, model_mpp=card.mpp, mpp=settings.mpp)
        sources = [_Source(Entry(each.canvas.source, mpp=each.canvas.slide_mpp[0]), each.known) for each in slides]
    elif data.is_file() and data.suffix.lower() == SUFFIX:
        refs = [SlideRef(row.summary.fingerprint or "", row.summary.source) for row in known]
        sources = list(map(_Source, decided_slides(data, refs)))
    else:
        entries = [entry for entry in list_entries(data, labels) if entry.split != "test"]
        sources = [_Source(entry) for entry in entries if not _needs_slide(entry)]
        if marked := list(filter(_needs_slide, entries)):
            slides = load_entries(
                marked, data, labels, model_mpp=card.mpp, mpp=settings.mpp, model_classes=card.all_classes
            )
            sources += [_Source(entry, slide.known) for entry, slide in zip(marked, slides, strict=True)]
    if not (telling := list(filter(_says_anything, sources))):
        raise UsageError(f"{data}: no labels, decisions or diagnoses were found there")
    return telling


def _needs_slide(entry: Entry) -> bool:
    return entry.decided is None and bool(entry.label_file or entry.status == "complete")


def _says_anything(source: _Source) -> bool:
    entry, labels = source
    return bool(labels.says_anything or labels.diagnosis) if labels else bool(entry.decided or entry.status)


def _stored(entry: Entry, lookup: Lookup) -> Sequence[WorklistRow | None]:
    """A table's row that is no file here may name a result, as that of an archived slide, or else a case."""
    rows = lookup.at(entry.source)
    if not rows and entry.name and not is_remote(entry.source) and not Path(entry.source).exists():
        rows = lookup.named(entry.name)
        if not rows and entry.label_file is None:
            return lookup.of_case(entry.name) or [None]
    if len(rows) > 1:
        raise LabelError(entry.name or entry.source, f"{len(rows)} results have this name; give the slide's path")
    return rows or [None]


def _serves(summary: Summary, networks: str, mpp: float | None) -> bool:
    if summary.assessment is None or summary.settings.get("refine"):
        return False
    same_scale = mpp is None or math.isclose(summary.slide["mpp"][0], mpp, rel_tol=0.01)
    return same_scale and summary.model.get("networks", summary.model["digest"]) == networks


def _screened(
    by_slide: dict[str, list[_Source]], root: Path, settings: RunSettings, progress: bool
) -> Iterator[tuple[Path, Summary, list[_Source]]]:
    _logger.info(f"Screening {len(by_slide):,} slide(s) that have no result of this model.")
    slides = [next(expand(source, sources[0].entry.mpp)) for source, sources in by_slide.items()]
    with Cluster(settings) as cluster, progress_bar("Screening", progress) as advance:
        outcomes = screen_slides(slides, root.absolute(), settings, cluster, advance=advance)
    for outcome, sources in zip(outcomes, by_slide.values(), strict=True):
        yield outcome.folder, outcome.summary, sources


def _joined(parts: Sequence[Labels]) -> Labels:
    """Of two diagnoses of one slide, the abnormal one counts, since that can silence nothing."""
    diagnosed = max(parts, key=lambda part: (part.diagnosis == "abnormal", bool(part.diagnosis)))
    regions = [part.complete for part in parts if part.diagnosis in (None, diagnosed.diagnosis)]
    return replace(
        diagnosed,
        boxes=np.vstack([part.boxes for part in parts]),
        classes=tuple(each for part in parts for each in part.classes),
        complete=shapely.union_all([shapely.Polygon(), *regions]),
        patient=next(filter(None, (part.patient for part in parts)), None),
    )
