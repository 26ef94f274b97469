import pytest

from gateway.config.loader import ConfigError, load_config


@pytest.fixture
def path(tmp_path):
    return tmp_path / "seekgate.yaml"


@pytest.fixture
def load(path):
    def load(text, **env):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, env)

    return load


@pytest.fixture
def problems(load, path):
    """The lines of the error that a config gives, without the file's name."""

    def problems(text, **env):
        with pytest.raises(ConfigError) as caught:
            load(text, **env)
        return [line.removeprefix(f"{path}:").strip() for line in str(caught.value).splitlines()]

    return problems
