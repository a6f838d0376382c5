from tests.server.conftest import mount_data, unstarted  # noqa: F401
