import pytest
from hypothesis import settings

from wsi_pipeline.pipeline.cluster import Cluster
from wsi_pipeline.pipeline.settings import RunSettings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def cluster():
    """Real Dask workers, started once."""
    with Cluster(RunSettings()) as warm:
        yield warm
