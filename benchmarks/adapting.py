"""What `adapt` gains and loses in labs that its parent has not seen, over splits by patient or source picture.

    python benchmarks/adapting.py DATA herlev organism negatives time
    python benchmarks/adapting.py DATA lbc --model without-lbc.safetensors
    python benchmarks/adapting.py DATA cric fine-tune

DATA holds the sets that docs/benchmarks.md names. Their labels stand in for the reviewer. Each set is screened once for
each model. A model that has no reference cells gets those of cric/train.json.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import adapting_sets as sets
import numpy as np

from wsi_pipeline import adapt, evaluate, train
from wsi_pipeline.core.boxes import as_boxes, centres, touching_pairs
from wsi_pipeline.core.classes import Role, known_class
from wsi_pipeline.core.detections import Examined
from wsi_pipeline.decisions.decision import Decision
from wsi_pipeline.decisions.log import DecisionLog
from wsi_pipeline.detection.ranking import candidate_rows, ranked
from wsi_pipeline.evaluation.comparing import compare
from wsi_pipeline.evaluation.matching import match
from wsi_pipeline.evaluation.metrics import curves, weighted_auc
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard, copy_model
from wsi_pipeline.pipeline.settings import RunSettings
from wsi_pipeline.pipeline.summarise import summarise
from wsi_pipeline.results.store import RunFacts, SlideCells, Store
from wsi_pipeline.slides.identity import fingerprint, is_among
from wsi_pipeline.tiling.labels import Labels
from wsi_pipeline.training.adapting import choose_ranking
from wsi_pipeline.triage.adapting.examples import slide_examples
from wsi_pipeline.triage.adapting.references import choose_references
from wsi_pipeline.triage.adapting.reviewing import rerank

DECISIONS, EXAMPLES, NEIGHBOURING_FIELDS = 100, 30, 3
FINDING, REJECTED = known_class("Abnormal"), known_class("Artefact")


class Bench:
    def __init__(self, given):
        self.data, self.model, self.cache, self.steps = given.data.absolute(), given.model, given.cache, given.steps
        self.splits = [np.random.default_rng(seed) for seed in range(given.splits)]

    def screened(self, source):
        return sets.screened(source, self.data, self.model, self.cache)

    @cached_property
    def card(self):
        card = DetectorCard.read(self.model)
        if card.references:
            return card
        references = choose_references([examples(*each) for each in self.screened(sets.cric_train)])
        return card.model_copy(update={"references": references})

    def fit(self, slides):
        return choose_ranking(slides, self.card).ranking


def examples(slide, cells, labels=None, patient=None, case=None):
    return slide_examples(cells, labels or slide.known, patient or slide.group, case or slide.canvas.fingerprint)


def half(rng, groups):
    names = rng.permutation(np.unique(groups))
    return np.isin(groups, names[: len(names) // 2])


def part(pictures, chosen):
    return [each for each, is_in in zip(pictures, chosen, strict=True) if is_in]


def top_scores(pictures, ranking):
    return np.array([ranked(cells, ranking).scores.max(initial=0) for _, cells in pictures])


def alarms(pictures, ranking):
    return sum(len(ranked(cells[~cells.is_group], ranking).findings(0.5)) for _, cells in pictures)


def labels_found(slide, cells, name=None):
    """Which labels hold the centre of a finding, or of one with this name."""
    found = cells.findings(0.5)
    middles = centres(found.boxes[[name in (None, each) for each in found.finding_names]])
    return np.isin(np.arange(len(slide.known.boxes)), touching_pairs(np.tile(middles, 2), slide.known.boxes)[1])


def sensitivity(pictures, ranking, counts):
    """In per cent, of the labels whose class `counts`."""
    found = [labels_found(s, ranked(c, ranking))[[counts(each) for each in s.known.classes]] for s, c in pictures]
    return 100 * np.concatenate(found).mean()


def is_abnormal(cell_class):
    return cell_class.role == Role.ABNORMAL


def is_high(cell_class):
    return cell_class.is_high_grade


def show(case, measure, values, worst, layout=".2f"):
    print(f"| {case} | {measure} | {np.mean(values):{layout}} | {worst(values):{layout}} |", flush=True)


def herlev(bench):
    """The reviewer decides on the highest candidate of 100 cells, drawn from one half of the source pictures."""
    pictures = bench.screened(sets.herlev)
    abnormal = np.array([slide.known.diagnosis == "abnormal" for slide, _ in pictures])
    before, ratios = top_scores(pictures, None), {f"{DECISIONS} decisions": [], "half of the diagnoses": []}
    for rng in bench.splits:
        taught, decided = half(rng, [slide.group for slide, _ in pictures]), []
        for number in rng.permutation(np.flatnonzero(taught)):
            slide, cells = pictures[number]
            if len(decided) < DECISIONS and len(found := cells[candidate_rows(cells)].findings(0)):
                labels = Labels(found.boxes[:1], (FINDING if abnormal[number] else REJECTED,))
                decided.append(examples(slide, cells, labels))
        diagnosed = [examples(*each) for each in part(pictures, taught)]
        for slides, values in zip((decided, diagnosed), ratios.values(), strict=True):
            scores = top_scores(part(pictures, ~taught), bench.fit(slides)), before[~taught]
            new, old = (1 - weighted_auc(each, abnormal[~taught])(np.ones(len(each))) for each in scores)
            values.append(new / old)
    for case, values in ratios.items():
        show(f"Herlev, {case}", "1 − AUC, over the parent's", values, max)


def lbc(bench):
    """Half of the abnormal and of the negative slides teach, with a diagnosis for each field or for each slide."""
    fields, cric = bench.screened(sets.lbc), bench.screened(sets.cric)
    slides, rows = np.array([slide.group for slide, _ in fields]), {"field": [], "slide": []}
    abnormal = np.array([slide.known.diagnosis == "abnormal" for slide, _ in fields])
    each_field = [examples(*each) for each in fields]
    for rng in bench.splits:
        taught = np.zeros(len(fields), bool)
        for side in (abnormal, ~abnormal):
            taught[side] = half(rng, slides[side])
        for unit, values in rows.items():
            given = [replace(each, case=each.patient) if unit == "slide" else each for each in part(each_field, taught)]
            rankings = bench.fit(given), None
            new, old = (alarms(part(fields, ~taught & ~abnormal), each) for each in rankings)
            flagged = [100 * np.mean(top_scores(part(fields, ~taught & abnormal), each) >= 0.5) for each in rankings]
            high = [sensitivity(cric, each, is_high) for each in rankings]
            values.append([new / old, np.subtract(*flagged), np.subtract(*high)])
    for unit, values in rows.items():
        false_alarms, flagged, high = np.transpose(values)
        show(f"lbc, a diagnosis for each {unit}", "False alarms, over the parent's", false_alarms, max)
        show("", "Abnormal fields flagged, change in points", flagged, min, "+.1f")
        show("", "CRIC's high-grade sensitivity, change in points", high, min, "+.1f")


def marked_and_rest(rng, sheet):
    """30 of its labels, or half of them if it has under 45."""
    count = len(sheet.known.boxes)
    return np.split(rng.permutation(count), [EXAMPLES if count >= 45 else count // 2])


def organism(bench):
    """The marks of the organism stand beside 6 of each abnormal class of that lab."""
    sheets = bench.screened(sets.outside)
    lesions = [each for each in sheets if is_abnormal(each[0].known.classes[0])]

    def some(slide, cells, rows):
        return examples(slide, cells, Labels(slide.known.boxes[rows], slide.known.classes[: len(rows)]))

    for slide, cells in (each for each in sheets if not is_abnormal(each[0].known.classes[0])):
        name, named, taken = slide.known.classes[0].name, [], []
        for rng in bench.splits:
            taught, rest = marked_and_rest(rng, slide)
            orders = [rng.permutation(len(each.known.boxes)) for each, _ in lesions]
            others = [some(*each, order[:6]) for each, order in zip(lesions, orders, strict=True)]
            ranking = bench.fit([some(slide, cells, taught), *others])
            named.append(100 * labels_found(slide, ranked(cells, ranking), name)[rest].mean())
            lost = [
                (labels_found(s, c) & ~labels_found(s, without_organisms(ranked(c, ranking))))[order[6:]]
                for (s, c), order in zip(lesions, orders, strict=True)
                if is_high(s.known.classes[0])
            ]
            taken.append(100 * np.concatenate(lost).mean())
        show(name, "The rest found and named, %", named, min, ".0f")
        show("", "High-grade cells that lose their name, %", taken, max, ".0f")


def without_organisms(cells):
    return cells[~cells.is_organism]


def negatives(bench):
    """Half of the negative slides or pictures of a set teach, and the other half count false alarms."""
    sheets = bench.screened(sets.outside)
    for source in (sets.lbc, sets.metaplastic, sets.herlev):
        pictures = [each for each in bench.screened(source) if each[0].known.diagnosis == "negative"]
        changes, ratios = [], []
        for rng in bench.splits:
            taught = half(rng, [slide.group for slide, _ in pictures])
            rankings = bench.fit([examples(*each) for each in part(pictures, taught)]), None
            changes.append(np.subtract(*(sensitivity(sheets, each, is_abnormal) for each in rankings)))
            new, old = (alarms(part(pictures, ~taught), each) for each in rankings)
            ratios.append(new / old if old else 1)
        show(f"Negatives of {source.__name__}", "Sensitivity on outside/cells, change in points", changes, min, "+.1f")
        show("", "False alarms, over the parent's", ratios, max)


def cric(bench):
    """The reviewer decides on the 100 highest candidates of half of the fields. Neighbouring fields stay together."""
    fields, changes = bench.screened(sets.cric), []
    cases, runs = [compare(*each) for each in fields], np.arange(len(fields)) // NEIGHBOURING_FIELDS
    outcomes = [match(case, [0.3])[0] for case in cases]  # a reviewer forgives a loose box
    for rng in bench.splits:
        taught, slides = half(rng, runs), []
        lowest = np.sort(np.concatenate([each.scores for each in part(outcomes, taught)]))[-DECISIONS]
        for number in np.flatnonzero(taught):
            outcome = outcomes[number]
            decided = outcome.scores >= lowest
            classes = tuple(FINDING if hit else REJECTED for hit in outcome.hit[decided])
            labels = Labels(cases[number].boxes[outcome.rows[decided]], classes)
            slides.append(examples(*fields[number], labels, str(runs[number])))
        found = ([compare(s, ranked(c, each)) for s, c in part(fields, ~taught)] for each in (bench.fit(slides), None))
        changes.append(np.subtract(*(curves(each, [0.5])[0].average_precision() for each in found)))
    show(f"CRIC, {DECISIONS} decisions", "AP50, change", changes, min, "+.1f")


def fine_tune(bench):
    """`train` on half of the fields that the parent knows already, which can only harm it and cannot validate."""
    document, changes = json.loads((bench.data / "cric/train.json").read_text("utf-8")), []
    for rng in bench.splits:
        chosen = part(document["images"], half(rng, np.arange(len(document["images"])) // NEIGHBOURING_FIELDS))
        images = [each | {"file_name": str(bench.data / "cric" / each["file_name"])} for each in chosen]
        labels = [each for each in document["annotations"] if each["image_id"] in {image["id"] for image in images}]
        with tempfile.TemporaryDirectory() as folder:
            data, model = Path(folder, "half.json"), Path(folder, "m.safetensors")
            data.write_text(json.dumps(document | {"images": images, "annotations": labels}), "utf-8")
            train(data, model, start=bench.model, mpp=sets.CRIC_MPP, steps=bench.steps)
            found = evaluate(bench.data / "cric/val.json", model=model, against=bench.model, mpp=sets.CRIC_MPP)
        changes.append(found.AP_gain)
    show(f"CRIC, `train` for {bench.steps} steps", "AP50, change", changes, min, "+.1f")


def whole_slide(cells, rng):
    """50,000 cells, of which 5,000 are candidates, drawn from those of a real picture."""
    is_candidate = np.isin(np.arange(len(cells)), candidate_rows(cells))
    others = np.flatnonzero(~is_candidate & ~cells.is_group)
    drawn = cells[np.append(rng.choice(np.flatnonzero(is_candidate), 5000), rng.choice(others, 45_000))]
    examined = Examined(*(array[drawn.examined_rows[:5000]] for array in vars(cells.examined).values()))
    corners, rows = rng.uniform(0, 40_000, (len(drawn), 2)), np.append(np.arange(5000), np.full(45_000, -1))
    return replace(drawn, boxes=as_boxes(np.hstack([corners, corners + 48])), examined=examined, examined_rows=rows)


def timing(bench):
    """On results of whole slides, in CPU seconds. The 1,000 folders share the cells of 11 slides, by hard links."""
    sheets, rng = bench.screened(sets.outside), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        results, model, table = Path(scratch, "results"), Path(scratch, "m.safetensors"), ["slide,diagnosis,case"]
        copy_model(bench.model, model, bench.card)
        settings, decisions, kinds = RunSettings(model=model).resolved(), [], []
        for number, (slide, cells) in enumerate(sheets):
            facts = RunFacts(key="key", canvas=slide.canvas, classes=cells.classes, tiles=1)
            result = SlideCells(facts, whole_slide(cells, rng), slide.mask, as_boxes([]), np.ones((1, 2)))
            (store := Store(Path(scratch, str(number)))).save_cells(result)
            kinds.append((result.cells, summarise(result, settings), store, is_abnormal(slide.known.classes[0])))
        for number in range(1000):
            cells, summary, store, is_ill = kinds[number % len(kinds)]
            (own := Store(results / str(number))).path.mkdir(parents=True)
            os.link(store.cells_path("key"), own.cells_path())
            summary = summary.model_copy(update={"source": f"/archive/{number}.svs", "fingerprint": f"{number:048}"})
            summary.save(own.folder, durable=False)
            table.append(f"{number},{'HSIL' if is_ill else 'NILM'},{number}")
            about = {"reviewer": "the labels", "slide": summary.fingerprint, "source": summary.source}
            about |= {"verdict": "accepted", "name": "HSIL"} if is_ill else {"verdict": "rejected"}
            boxes = cells.findings(0).boxes[: DECISIONS * (number < 100)].tolist()
            decisions += [Decision(subject=str(box), box=box, **about) for box in boxes]
        Path(scratch, "d.csv").write_text("\n".join(table))
        DecisionLog(Path(scratch, "d.jsonl")).append(decisions, seen=0)
        options = {"output": Path(scratch, "lab.safetensors"), "start": model, "results": results}
        for case, work in {
            "10,000 decisions on 100 slides": lambda: adapt(Path(scratch, "d.jsonl"), **options),
            "1,000 slides with diagnoses": lambda: adapt(Path(scratch, "d.csv"), **options),
            "A re-rank after 100 decisions": lambda: rerank(kinds[0][0], decisions[:DECISIONS], model),
        }.items():
            started = time.process_time()
            work()
            show(case, "CPU seconds", [time.process_time() - started], max, ".1f")


ROWS = {"herlev": herlev, "lbc": lbc, "organism": organism, "negatives": negatives, "cric": cric}
ROWS |= {"fine-tune": fine_tune, "time": timing}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--model", type=Path, default=DEFAULT_MODEL, help="the parent")
    parser.add_argument("--cache", type=Path, default=Path("adapting-cache"), help="for the screened sets")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--steps", type=int, default=150, help="of fine-tune")
    given = parser.parse_args()
    print("| Case | Measure | Mean | Worst |\n|---|---|---|---|")
    for name in given.rows:
        bench = Bench(given)
        unseen = {"lbc": "lbc/HSIL/*.jpg", "cric": "cric/val/*", "fine-tune": "cric/val/*"}.get(name)
        files, seen = bench.data.glob(unseen) if unseen else (), set(bench.card.provenance.seen)
        if any(is_among(fingerprint(str(each)), seen) for each in files):
            sys.exit(f"{given.model} has learned from {unseen}, so it cannot be measured there")
        ROWS[name](bench)


if __name__ == "__main__":
    main()
