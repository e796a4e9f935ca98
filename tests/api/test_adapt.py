"""`adapt` and `threshold` on the results of slides that are no longer there, and on one that is."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.drawn import cell_slide, qupath
from tests.labs import LESION, MIMIC, lab_cells, store, write_parent
from wsi_pipeline import adapt, load_model, load_result, run
from wsi_pipeline.cli.main import app
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.decisions.decision import Decision
from wsi_pipeline.decisions.log import DecisionLog
from wsi_pipeline.decisions.sign_out import SignedSlide, SignOut
from wsi_pipeline.evaluation.diagnoses import evaluate_diagnoses
from wsi_pipeline.models.card import DetectorCard, model_digest
from wsi_pipeline.training.provenance import UNPROVEN


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Slides 0 to 4 are abnormal, and 5 to 9 negative."""
    folder = tmp_path_factory.mktemp("archive")
    model, slides = write_parent(folder / "parent.safetensors"), [lab_cells(n, 10 * (n < 5)) for n in range(10)]
    summaries = [store(folder / "results", f"s{n}", cells, model) for n, (cells, _) in enumerate(slides)]
    rows = [f"s{n}{'.svs' * (n % 2)};{'HSIL' if n < 5 else 'Negative (NILM), reactive'}\n" for n in range(10)]
    (folder / "diagnoses.csv").write_text("Slide;Diagnosis\n" + "".join(rows))
    return folder, slides, summaries


def command(folder, line):
    return CliRunner().invoke(app, line.replace("@", f"{folder}/").split(), catch_exceptions=False)


def test_diagnoses_of_archived_slides_give_a_verdict_and_a_child_of_the_same_networks(archive, tmp_path):
    output = tmp_path / "lab.safetensors"
    done = command(archive[0], f"adapt @diagnoses.csv --results @results --from @parent.safetensors -o {output}")
    assert done.exit_code == 0 and done.stdout.startswith("Better: at the same sensitivity,")
    assert len(done.stdout.splitlines()) < 12 and "Slide AUC" in done.stdout
    child, parent = DetectorCard.read(output), DetectorCard.read(archive[0] / "parent.safetensors")
    assert child.networks == model_digest(archive[0] / "parent.safetensors") and child.references == parent.references
    assert child.provenance.caveat == parent.provenance.caveat != "" and b"archive" not in output.read_bytes()[:99_999]
    assert {each.fingerprint for each in archive[2]} <= set(child.provenance.seen)


def test_a_row_may_name_a_case_as_in_a_validation_study(archive, tmp_path, caplog):
    parent, results = archive[0] / "parent.safetensors", tmp_path / "results"
    for number in range(4):
        store(results, f"s{number}", lab_cells(number, 10 * (number < 2))[0], parent, case="AB"[number // 2])
    (table := tmp_path / "cases.csv").write_text("slide,diagnosis\na,HSIL\nB,NILM\n")
    assert not adapt(table, tmp_path / "lab.safetensors", start=parent, results=results).failures
    assert "4 slide(s)" in caplog.text and "2 abnormal and 2 negative" in caplog.text


def test_decisions_sign_outs_and_a_table_are_learned_from_together(archive, tmp_path, caplog):
    folder, slides, summaries = archive
    entries = []
    for (cells, kinds), summary in zip(slides[:2], summaries, strict=False):
        about = {"reviewer": "A", "slide": summary.fingerprint, "source": summary.source, "name": "HSIL"}
        for row in np.flatnonzero(kinds == LESION):
            entries.append(Decision(subject=str(row), verdict="accepted", box=cells.boxes[row].tolist(), **about))
    for summary, category in [(summaries[0], "HSIL"), (summaries[5], "NILM")]:
        signed = [SignedSlide(slide=summary.fingerprint, source=summary.source)]
        entries.append(SignOut(reviewer="A", slides=signed, adequacy="satisfactory", category=category))
    DecisionLog(log := tmp_path / "decisions.jsonl").append(entries, seen=0)
    (table := tmp_path / "more.csv").write_text("slide,diagnosis\n/archive/s6.svs,NILM\ns1,LSIL\ns7,unsatisfactory\n")
    options = {"start": folder / "parent.safetensors", "results": folder / "results"}
    alone, both = tmp_path / "a.safetensors", tmp_path / "b.safetensors"

    assert adapt(log, alone, **options).outcome == "unproven"
    assert UNPROVEN in DetectorCard.read(alone).provenance.caveat
    assert adapt([log, table], both, **options).outcome == "better"
    assert "4 slide(s): 20 marked finding(s), 0 other mark(s), 2 abnormal and 2 negative" in caplog.text
    weights = DetectorCard.read(both).ranking.weights.reshape(6, 4).sum(1)
    assert weights[MIMIC] < min(0, weights[LESION])
    assert [evaluate_diagnoses(log, folder / "results")[side] for side in ("abnormal", "negative")] == [1, 1]


def test_a_threshold_is_aimed_at_a_sensitivity_only_with_enough_patients(archive, tmp_path):
    line = f"threshold @diagnoses.csv --results @results --model @parent.safetensors -o {tmp_path}/t.safetensors"
    with pytest.raises(UsageError, match="of 59 or more patients, and it has 5"):
        command(archive[0], f"{line} --sensitivity 0.95")
    command(archive[0], f"{line} --sensitivity 0.5")
    weakest = min(cells.scores.max() for cells, _ in archive[1][:5])
    assert 0 <= weakest - DetectorCard.read(tmp_path / "t.safetensors").threshold < 1e-4


def test_a_slide_is_screened_once_and_its_stored_cells_are_ranked_as_fresh_ones(tmp_path, cluster, caplog):
    boxes = cell_slide(slide := tmp_path / "data/a.tif", 500, 500)
    qupath(tmp_path / "data/a.geojson", [("Artefact", box) for box in boxes])
    (table := tmp_path / "data.csv").write_text("slide,labels,status\ndata/a.tif,data/a.geojson,\nlost.svs,,NILM\n")
    model, results = tmp_path / "lab.safetensors", tmp_path / "results"
    done = command(tmp_path, f"adapt {table} --results {results} -o {model} --json")
    assert done.exit_code == 1 and "lost.svs" in json.loads(done.stdout)["notes"][-1]
    before = load_result(results / "a").cells().cells.scores
    caplog.clear()
    assert adapt(tmp_path / "data", model, results=results).outcome == "unproven" and "Screening" not in caplog.text
    [stored], fresh = run(slide, results, model=model, cluster=cluster), load_model(model).predict(slide)
    assert stored.cells().cells.scores == pytest.approx(fresh.cells().cells.scores, abs=1e-6)
    assert stored.cells().cells.scores.sum() < before.sum()
