import pytest

from tests.api.study import SECTIONS, finished, without_images


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("stained"), SECTIONS)


@pytest.fixture(scope="session")
def unstained_results(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("unstained"), without_images(SECTIONS))


@pytest.fixture(params=["results", "unstained_results"])
def project_folder(request, tmp_path, monkeypatch):
    """The current folder holds results whose sections have an image, or have none."""
    (tmp_path / "results").symlink_to(request.getfixturevalue(request.param))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def figures():
    import matplotlib.pyplot as plt

    plt.switch_backend("Agg")
    yield plt
    plt.close("all")
