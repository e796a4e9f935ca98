"""A good result is only ever replaced by a better one, and never passes for another slide's."""

import errno
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.drawn import cell_slide, cells, damage_tile, qupath, tiff, written_boxes
from tests.screening import are_the_cells, outputs, summary, worklist
from wsi_pipeline import PipelineError, load_result, run
from wsi_pipeline.core.errors import BusyError
from wsi_pipeline.models.card import DEFAULT_MODEL, DetectorCard, copy_model
from wsi_pipeline.results.store import Store
from wsi_pipeline.slides.identity import fingerprint


def stricter_model(path):
    copy_model(DEFAULT_MODEL, path, DetectorCard.read(DEFAULT_MODEL).model_copy(update={"threshold": 0.7}))
    return path


def test_a_slide_remembers_its_scale_and_how_it_is_written(tmp_path, screen, no_workers):
    field = tiff(tmp_path / "a.tif", cells(400, 400)[0], None)
    [first] = screen(field, mpp=0.5, min_score=0.2, editable=True, top_cells=2, formats=["csv"])
    before = outputs(first.folder)
    [again] = screen(field, cluster=no_workers)
    assert again.skipped and again.summary.settings == first.summary.settings and outputs(first.folder) == before
    [reset] = screen(field, cluster=no_workers, mpp=0.5, reset=True)
    assert (reset.summary.settings["min_score"], reset.summary.settings["editable"]) == (0.5, False)


def test_a_plain_run_means_the_whole_slide_and_the_models_own_threshold(tmp_path, screen):
    truth, left = cell_slide(slide := tmp_path / "a.tif"), qupath(tmp_path / "r.geojson", [("ROI", [0, 0, 450, 700])])
    [part] = screen(slide, roi=left, min_score=0.55)
    assert len(part) < len(truth) and "only the given regions were examined" in part.flags
    assert are_the_cells(truth, screen(slide)[0].boxes)
    assert screen(slide, model=stricter_model(tmp_path / "m.safetensors"))[0].summary.settings["min_score"] == 0.7


def test_a_scale_that_overrides_the_files_is_shown_wherever_the_result_is(tmp_path, screen):
    cell_slide(slide := tmp_path / "a.tif", 400, 400)
    screen(slide, mpp=0.6)
    [result] = screen(slide)
    sentence = "the given scale of 0.6 µm/px, though the file states 0.5"
    for page in ("a/summary.json", "a/report.html", "worklist.csv", "worklist.html"):
        assert sentence in (tmp_path / "results" / page).read_text("utf-8")
    assert sentence in result.flags[-1] and sentence not in screen(slide, reset=True)[0].flags[-1]


@pytest.mark.parametrize("mishap", ["typo", "share away", "damage", "region"])
def test_a_failed_rerun_keeps_the_result_and_says_so(tmp_path, screen, no_workers, mishap):
    tiff(slide := tmp_path / "a.tif", cells(1500, 900)[0], compression="zlib")
    [good] = screen(slide, formats=["asap"])
    before, sound = outputs(good.folder), shutil.copy2(slide, tmp_path / "sound")
    options = {"typo": {"mpp": 2.5}, "region": {"roi": qupath(tmp_path / "r.json", [("ROI", [9e3, 0, 9.9e3, 9])])}}
    if mishap == "share away":
        slide.unlink()
    if mishap == "damage":
        damage_tile_between_samples(slide)

    [failed] = screen(slide, **options.get(mishap, {}))
    assert failed.status == "failed" and "earlier result is kept" in failed.summary.error
    assert outputs(good.folder) == before and len(load_result(good.folder)) == len(good)
    [row] = worklist(tmp_path / "results")
    assert row["status"] == "complete" and "screening it again failed" in row["flags"]

    shutil.copy2(sound, slide)
    assert screen(slide, cluster=no_workers)[0].skipped
    assert "outdated" not in summary(good.folder) and "failed" not in worklist(tmp_path / "results")[0]["flags"]


def damage_tile_between_samples(slide):
    """Damage that leaves the file's fingerprint as it is, as nearly all does in a real slide."""
    sound, before = slide.read_bytes(), fingerprint(str(slide))
    for x in range(256, 1280, 256):
        for y in (256, 512):
            slide.write_bytes(sound)
            damage_tile(slide, x, y)
            if fingerprint(str(slide)) == before:
                return
    raise AssertionError("every tile is sampled")


def test_a_stopped_rerun_keeps_the_result(tmp_path, screen, monkeypatch):
    cell_slide(slide := tmp_path / "a.tif", 400, 400)
    [good] = screen(slide)
    before = outputs(good.folder)

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("wsi_pipeline.pipeline.dispatch.Dispatcher.submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        screen(slide, tile_size=416)
    assert outputs(good.folder) == before and "has not finished" in load_result(good.folder).flags[0]


def test_a_full_disk_in_a_new_export_keeps_the_old_one(tmp_path, screen, monkeypatch):
    cell_slide(slide := tmp_path / "a.tif", 400, 400)
    [good] = screen(slide)
    before = outputs(good.folder)

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("wsi_pipeline.pipeline.export.write_report", no_room)
    with pytest.raises(PipelineError, match="No space left"):
        screen(slide, min_score=0.99)
    assert outputs(good.folder) == before and summary(good.folder)["settings"]["min_score"] == 0.5


@pytest.mark.parametrize("newcomer", ["slide", "rubbish"])
def test_the_result_of_a_replaced_slide_is_set_aside_whole(tmp_path, screen, newcomer):
    cell_slide(slide := tmp_path / "a.tif", 400, 400)
    [old] = screen(slide, mpp=0.6, formats=["asap"])
    before = outputs(old.folder)
    truth = cell_slide(slide, 400, 400, seed=1) if newcomer == "slide" else slide.write_bytes(b"rubbish")
    [new] = screen(slide)
    after = outputs(new.folder)
    assert all(after[name.replace(".", ".superseded-1.", 1)] == content for name, content in before.items())
    if newcomer == "slide":
        assert are_the_cells(truth, written_boxes(new.folder)) and new.summary.slide["mpp"] == (0.5, 0.5)
        assert "detections.xml" in after
    else:
        assert summary(new.folder)["status"] == "failed" and "detections.geojson" not in after
    with pytest.raises(PipelineError, match=r"screened again|missing"):
        old.cells()


def test_the_worklist_tells_of_a_slide_replaced_since(tmp_path, screen):
    for seed, name in enumerate("abc"):
        cell_slide(tmp_path / f"{name}.tif", 400, 400, seed)
    screen(*tmp_path.glob("*.tif"))
    cell_slide(tmp_path / "a.tif", 400, 400, 9)
    (tmp_path / "b.tif").write_bytes((tmp_path / "b.tif").read_bytes())
    screen(tmp_path / "c.tif")
    rows = {row["slide"]: (row["status"], "replaced" in row["error"]) for row in worklist(tmp_path / "results")}
    assert rows == {"a": ("incomplete", True), "b": ("complete", False), "c": ("complete", False)}
    assert "replaced" in (tmp_path / "results/worklist.html").read_text("utf-8").partition("<table")[2]
    assert ["replaced" in load_result(tmp_path / "results" / name).flags[0] for name in "ab"] == [True, False]


HARMS = {
    "emptied": lambda data: b"",
    "cut off": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: data[: len(data) // 2] + bytes(len(data) - len(data) // 2),
}


def test_running_again_mends_any_damaged_file(tmp_path, screen):
    field = tiff(tmp_path / "a.tif", cells(400, 400)[0], None)
    [good] = screen(field, mpp=0.5, formats=["asap", "csv", "coco", "tianchi"])
    before = outputs(good.folder)
    for name in [*good.summary.outputs, ".store/cells.npz"]:
        for harm in HARMS.values():
            (good.folder / name).write_bytes(harm((good.folder / name).read_bytes()))
            [mended] = screen(field)
            assert not mended.skipped and len(mended) == len(good)
            assert all((good.folder / name).read_bytes() == before[name] for name in good.summary.outputs), name
    for harm in [*HARMS.values(), None]:
        path = good.folder / "summary.json"
        path.write_bytes(harm(path.read_bytes())) if harm else path.unlink()
        assert screen(field)[0].folder == good.folder
        assert [(row["slide"], row["status"]) for row in worklist(tmp_path / "results")] == [("a", "complete")]


def test_a_folder_with_nothing_but_an_empty_summary_is_used_again(tmp_path, screen):
    cell_slide(slide := tmp_path / "a.tif", 400, 400)
    (tmp_path / "results/a").mkdir(parents=True)
    (tmp_path / "results/a/summary.json").touch()
    screen(slide)
    assert [(row["slide"], row["status"]) for row in worklist(tmp_path / "results")] == [("a", "complete")]


def test_a_newer_releases_result_is_left_alone(tmp_path, screen):
    cell_slide(slide := tmp_path / "a.tif", 400, 400)
    (tmp_path / "results/a").mkdir(parents=True)
    (tmp_path / "results/a/summary.json").write_text(newer := json.dumps({"version": 99, "source": str(slide)}))
    assert screen(slide)[0].folder.name == "a-2" and (tmp_path / "results/a/summary.json").read_text() == newer


def test_an_edited_output_stays_until_it_has_to_make_way(tmp_path, screen):
    cell_slide(slide := tmp_path / "a.tif")
    path = screen(slide)[0].folder / "detections.geojson"
    collection = json.loads(path.read_bytes())
    path.write_text(edited := json.dumps(collection | {"features": collection["features"][1:]}))
    assert screen(slide)[0].skipped and path.read_text() == edited
    screen(slide, min_score=0.3)
    assert path.with_name("detections.edited-1.geojson").read_text() == edited
    written = path.read_bytes()
    path.write_text(json.dumps(collection | {"features": []}))
    assert not screen(slide)[0].skipped and path.read_bytes() == written


def test_results_that_do_not_compare_are_marked(tmp_path, screen, caplog):
    for name in "abcd":
        cell_slide(tmp_path / f"{name}.tif", 300, 300)
    screen(tmp_path / "a.tif", tmp_path / "b.tif")
    assert "another model" not in caplog.text
    screen(tmp_path / "c.tif", min_score=0.2)
    screen(tmp_path / "d.tif", model=stricter_model(tmp_path / "m.safetensors"))
    flags = {row["slide"]: row["flags"].split("; ")[1:] for row in worklist(tmp_path / "results")}
    assert flags["a"] == flags["b"] == [] and "threshold is 0.2" in flags["c"][0] and "another model" in flags["d"][0]
    for text in (caplog.text, (tmp_path / "results/worklist.html").read_text("utf-8")):
        assert "2 result(s) have another model or threshold" in text


def test_a_run_is_refused_slides_that_another_is_writing_with_other_settings(tmp_path, screen):
    for name in "abc":
        cell_slide(tmp_path / f"{name}.tif", 300, 300)
    folder = screen(tmp_path / "a.tif")[0].folder
    first = threading.Thread(target=screen, args=[tmp_path / "a.tif", tmp_path / "b.tif"])
    with Store(folder).lock():  # so the first run cannot end
        first.start()
        while not (tmp_path / "results/b/report.html").exists():
            first.join(0.02)
        with pytest.raises(BusyError, match="another run is writing it with other settings"):
            screen(tmp_path / "b.tif", min_score=0.2)
        assert screen(tmp_path / "c.tif", min_score=0.2)[0].status == "complete"
    first.join()
    assert screen(tmp_path / "b.tif", min_score=0.2)[0].summary.settings["min_score"] == 0.2


def test_a_killed_run_blocks_no_other(tmp_path, screen):
    cell_slide(slide := tmp_path / "a.tif", 300, 300)
    script = (
        "import os, pathlib, sys; from wsi_pipeline.results.runs import registered_run\n"
        "root = pathlib.Path(sys.argv[1])\n"
        "with registered_run(root, {root / 'a': 'other settings'}): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "results"], check=True)
    assert list(Path(tmp_path, "results/.runs").glob("*.json"))
    assert screen(slide)[0].status == "complete" and not list(Path(tmp_path, "results/.runs").iterdir())


def test_a_folder_that_was_away_leaves_no_row_behind(tmp_path, screen):
    def rows():
        return {row["slide"]: row["status"] for row in worklist(tmp_path / "results")}

    cell_slide(tmp_path / "unmounted/a.tif", 300, 300)
    (tmp_path / "no suffix").write_bytes(b"rubbish")
    screen(tmp_path / "share", tmp_path / "typo", tmp_path / "gone.svs", tmp_path / "no suffix")
    screen(tmp_path / "share")
    assert rows() == dict.fromkeys(["share", "gone", "no suffix"], "failed")
    (tmp_path / "unmounted").rename(tmp_path / "share")
    screen(tmp_path / "share")
    assert rows() == {"a": "complete", "gone": "failed", "no suffix": "failed"}
    assert not (tmp_path / "results/share").exists()


def test_a_slide_has_one_folder_by_whichever_input_it_is_reached(tmp_path, screen, no_workers):
    (fields := tmp_path / "scans/fields").mkdir(parents=True)
    field = tiff(fields / "a.tif", cells(400, 400)[0], None)
    assert screen(tmp_path / "scans")[0].status == "failed"
    [good] = screen(fields, mpp=0.5)
    assert all(screen(given, cluster=no_workers)[0].skipped for given in (tmp_path / "scans", field))
    assert [(row["slide"], row["status"]) for row in worklist(tmp_path / "results")] == [("fields/a", "complete")]
    assert good.folder == tmp_path / "results/fields/a"


def test_results_that_lie_inside_the_results_folder_are_left_alone(tmp_path, screen, cluster):
    cell_slide(slide := tmp_path / "a.tif", 300, 300)
    [trial] = run(slide, tmp_path / "results/trial", cluster=cluster, min_score=0.9)
    assert screen(slide, min_score=0.5)[0].folder == tmp_path / "results/a"
    assert summary(trial.folder)["settings"]["min_score"] == 0.9


def test_a_slide_that_failed_finds_its_folder_after_a_move(tmp_path, screen):
    (tmp_path / "new").mkdir()
    tiff(tmp_path / "new/a.tif", cells(400, 400)[0], None)
    screen(tmp_path / "new")
    screen((tmp_path / "new").rename(tmp_path / "archive"), mpp=0.5)
    assert [(row["slide"], row["status"]) for row in worklist(tmp_path / "results")] == [("a", "complete")]
