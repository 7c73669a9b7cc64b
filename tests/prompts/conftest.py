from tests.data.conftest import cache_folder  # noqa: F401
