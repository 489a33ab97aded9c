import pytest

from tests.synth.capture import write_subject


@pytest.fixture(scope="session")
def motions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("motions")
    write_subject(folder / "01", "01", seconds=0.9)
    write_subject(folder / "02", "02", seconds=1.5, swing=18)
    return folder
