import json

import pytest

from wsi_pipeline.annotations.formats import read_annotations


@pytest.fixture
def save(tmp_path):
    """Save text, bytes or a JSON value under a name."""

    def save(name, content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return save


@pytest.fixture
def read(save):
    return lambda name, content, **options: read_annotations(save(name, content), **options)
