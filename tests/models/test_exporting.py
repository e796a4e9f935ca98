import json
import subprocess
import sys

import numpy as np

import wsi_pipeline
from tests.drawn import cells
from wsi_pipeline.core.classes import known_class
from wsi_pipeline.models.card import DEFAULT_MODEL
from wsi_pipeline.models.exporting import export_model
from wsi_pipeline.models.weights import load_detector, save_model

WITHOUT_THE_PACKAGE = """
import json, sys, numpy, onnxruntime
sys.modules["wsi_pipeline"] = sys.modules["torch"] = None
session = onnxruntime.InferenceSession("model.onnx")
facts, image = session.get_modelmeta().custom_metadata_map, numpy.load("image.npy")
assert not len(session.run(None, {"image": numpy.full_like(image, int(facts["glass"]))})[0])
boxes, scores, labels = session.run(None, {"image": image})
found = scores >= float(facts["threshold"])
names = [json.loads(facts["classes"])[label] for label in labels[found]]
print(json.dumps([float(facts["mpp"]), boxes[found].tolist(), scores[found].tolist(), names]))
"""


def with_a_yielding_organism(path):
    """The shipped model, with Herpes as the name of its LSIL. So one export meets every rule of the joined score."""
    detector, card = load_detector(DEFAULT_MODEL)
    classes = tuple(known_class("Herpes") if each.name == "LSIL" else each for each in card.classes)
    card = card.with_second_look(card.architecture.second_look.model_copy(update={"yielding": ("Herpes",)}))
    save_model(path, detector.state_dict(), card.model_copy(update={"classes": classes}))
    return path


def test_the_exported_model_finds_the_same_cells_without_this_package(tmp_path):
    export_model(model := with_a_yielding_organism(tmp_path / "m.safetensors"), tmp_path / "model.onnx")
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    np.save(tmp_path / "image.npy", pixels := cells(768, 576, abnormal_share=0.4)[0])
    done = subprocess.run([sys.executable, "-c", WITHOUT_THE_PACKAGE], cwd=tmp_path, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    mpp, boxes, scores, names = json.loads(done.stdout)
    expected = wsi_pipeline.load_model(model).predict(pixels, mpp=mpp)
    distances = np.abs(expected.boxes[:, None] - boxes).max(2)
    same = distances.argmin(1)
    assert len(boxes) == len(expected) > 5 and distances.min(1).max() < 1
    assert np.abs(np.array(scores)[same] - expected.scores).max() < 0.05
    assert np.mean(np.array(names)[same] == expected.class_names) > 0.8
