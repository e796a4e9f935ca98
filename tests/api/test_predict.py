import inspect
import json
import pickle

import numpy as np
import psutil
import pytest
from matplotlib.figure import Figure
from PIL import Image

import wsi_pipeline
from tests.drawn import cell_slide, cells, qupath, sparse_slide, tiff
from tests.screening import are_the_cells
from wsi_pipeline import PipelineError, evaluate, load_model, load_result, open_slide, run
from wsi_pipeline.pipeline.settings import RunSettings


@pytest.fixture(scope="module")
def model():
    return load_model()


@pytest.fixture(scope="module")
def result(model):
    return model.predict(cells(seed=4)[0], mpp=0.5)


def test_every_kind_of_input_gives_the_cells_of_run_and_leaves_nothing_behind(tmp_path, model, cluster, monkeypatch):
    pixels, boxes, abnormal = cells(1700, 1600)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    [screened] = run(path, tmp_path / "results", mpp=0.5, cluster=cluster)
    assert are_the_cells(boxes[abnormal], screened.boxes) and screened.summary.slide["tiles"] > 2
    assert load_result(screened.folder).to_pandas().equals(screened.to_pandas())

    monkeypatch.chdir(tmp_path)
    before = sorted(tmp_path.rglob("*")), psutil.Process().children()
    with_alpha = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    for image in (pixels, np.asfortranarray(with_alpha), Image.open(path), path, "a.png", open_slide(path)):
        predicted = model.predict(image, mpp=0.5)
        assert predicted.to_pandas().drop(columns="id").equals(screened.to_pandas().drop(columns="id"))
        assert predicted.summary.assessment == screened.summary.assessment
    assert (sorted(tmp_path.rglob("*")), psutil.Process().children()) == before


def test_a_slide_of_several_chunks_has_the_same_cells_in_this_process_as_on_dask(tmp_path, model, cluster):
    sparse_slide(slide := tmp_path / "a.tif")
    options = {"roi": qupath(tmp_path / "r.geojson", [("ROI", [0, 0, 6100, 6200])]), "min_score": 0.05}
    [screened] = run(slide, tmp_path / "results", cluster=cluster, **options)
    assert (
        model.predict(slide, **options).to_pandas().equals(screened.to_pandas()) and screened.boxes[:, 0].max() < 6100
    )


def test_a_slide_is_opened_and_fingerprinted_once(tmp_path, model, monkeypatch):
    from wsi_pipeline.slides import identity, opening

    cell_slide(slide := tmp_path / "a.tif", 300, 300)
    calls = []
    for module, name in ((opening, "_open"), (identity, "_sample")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, real=real, name=name: calls.append(name) or real(*given))
    model.predict(slide)
    assert sorted(calls) == ["_open", "_sample"]


@pytest.mark.parametrize(
    ("image", "mpp", "message"),
    [
        (np.zeros((50, 50, 3), np.uint8), None, "give mpp="),
        (np.zeros((3, 50, 50), np.uint8), 0.5, r"not the shape \(3, 50, 50\)"),
        (np.ones((50, 50, 3)), 0.5, "not float64"),
        (Image.new("L", (50, 50)), 0.5, "colour image"),
        ("gone.svs", None, "gone.svs: no such file"),
    ],
)
def test_what_cannot_be_screened_is_refused_with_its_cause(model, image, mpp, message):
    with pytest.raises(PipelineError, match=message):
        model.predict(image, mpp)


@pytest.mark.parametrize("image", [cells()[0], [cells()[0]], Image.new("RGB", (9, 9))])
def test_run_sends_pixels_to_predict(tmp_path, image):
    with pytest.raises(PipelineError, match="predict"):
        run(image, tmp_path / "results")
    assert not (tmp_path / "results").exists()


def test_tables(result):
    table, shapes = result.to_pandas(), result.to_geopandas()
    assert (
        list(table.columns[:6]) == ["x0", "y0", "x1", "y1", "score", "class_name"] and len(table) == len(result) >= 10
    )
    assert table.score.is_monotonic_decreasing and table.class_name.tolist() == result.class_names
    assert np.array_equal(shapes.bounds.to_numpy(), result.boxes)
    assert list(result[:0].to_pandas().columns) == list(table.columns) and result[:0].to_geopandas().empty


def test_filtering(result):
    assert len(result.filter(min_score=0.05)) > len(result) == len(result.filter(min_score=0.5))
    assert len(result[:3].filter(min_score=0.05)) == 3
    name = result.class_names[0]
    assert result.filter(classes=name.lower()).class_names == [name] * result.class_names.count(name)
    assert not len(result.filter(classes="scc"))
    left = result.filter(region=(0, 0, 450, 700))
    assert 0 < len(left) < len(result) and np.array_equal(left.boxes, result[result.boxes[:, ::2].mean(1) < 450].boxes)
    assert result[0].scores.tolist() == [result.scores.max()] and len(list(result)) == len(result)
    assert repr(result[:1]).startswith(f"<SlideResult image: complete, 1 findings (1 {result.class_names[0]})")
    with pytest.raises(PipelineError, match="HSLI is none of"):
        result.filter(classes=["HSLI"])


def test_pictures_show_the_cells(result):
    pixels, (x, y) = cells(seed=4)[0], np.round(result.boxes[0].reshape(2, 2).mean(0)).astype(int)
    crops = pickle.loads(pickle.dumps(result)).crops(size_um=32)
    assert len(crops) == len(result) and np.array_equal(crops[0], pixels[y - 32 : y + 32, x - 32 : x + 32])
    ax = result.plot(Figure().add_subplot())
    drawn = [path.get_extents().extents for boxes in ax.collections for path in boxes.get_paths()]
    assert sorted(map(tuple, drawn)) == sorted(map(tuple, result.boxes)) and np.array_equal(
        ax.images[0].get_array(), pixels
    )
    assert result._repr_png_().startswith(b"\x89PNG") and result[:0]._repr_png_().startswith(b"\x89PNG")


def test_a_stored_result_never_shows_the_pixels_of_a_newcomer(tmp_path, cluster):
    tiff(slide := tmp_path / "a.tif", cells(400, 400)[0])
    [screened] = run(slide, tmp_path / "results", cluster=cluster)
    assert len(screened.crops()) == len(screened)
    tiff(slide, cells(400, 400, 1)[0])
    for draw in (screened.crops, screened.plot):
        with pytest.raises(PipelineError, match="no longer the slide that was screened"):
            draw()
    assert screened._repr_png_() is None and len(screened.to_pandas())


def test_every_setting_is_a_real_keyword():
    assert set(RunSettings.model_fields) <= set(inspect.signature(run).parameters)
    only_for_results = {"cases", "check_scale", "formats", "normal_cells", "editable", "top_cells", "preparation"}
    assert set(RunSettings.model_fields) - set(inspect.signature(evaluate).parameters) == only_for_results
    assert all(getattr(wsi_pipeline, name) and name in dir(wsi_pipeline) for name in wsi_pipeline.__all__)


def test_evaluate_refuses_a_scan_that_is_too_coarse_for_run(tmp_path):
    tiff(tmp_path / "a.tif", cells()[0], mpp=1.0)
    qupath(tmp_path / "a.geojson", [*(("LSIL", box) for box in cells()[1]), ("ROI", [0, 0, 900, 700])])
    with pytest.raises(PipelineError, match="too coarse"):
        evaluate(tmp_path)


def test_evaluate_is_the_same_on_dask_and_heeds_a_region(tmp_path, cluster, capsys):
    truth = cell_slide(tmp_path / "data/a.tif")
    qupath(tmp_path / "data/a.geojson", [*(("LSIL", box) for box in truth), ("ROI", [0, 0, 900, 700])])
    here = evaluate(tmp_path / "data")
    assert capsys.readouterr() == ("", "")
    assert (here.AP50, here["AP50"], here.labelled_findings, here.baseline) == (100, 100, len(truth), None)
    assert json.loads(json.dumps(here)) == here == evaluate(tmp_path / "data", cluster=cluster, progress=True)
    assert "Evaluating" in capsys.readouterr().err
    with pytest.raises(PipelineError, match="scheduler"):
        evaluate(tmp_path / "data", scheduler="no such protocol://")
    left = evaluate(tmp_path / "data", roi=qupath(tmp_path / "r.geojson", [("ROI", [0, 0, 450, 700])]))
    assert (left.AP50, left.labelled_findings) == (100, (truth[:, ::2].mean(1) < 450).sum())
    assert left.complete_mm2 == pytest.approx(here.complete_mm2 / 2, abs=0.001)
