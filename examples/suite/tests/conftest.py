import subprocess
import sys

import helpdesk as app
import pytest


@pytest.fixture(scope="session")
def helpdesk():
    return app.Helpdesk()


@pytest.fixture(scope="session")
def server():
    with subprocess.Popen([sys.executable, app.__file__, "0"], stdout=subprocess.PIPE, text=True) as process:
        yield f"http://127.0.0.1:{process.stdout.readline().strip()}"
        process.terminate()


@pytest.fixture
def anyio_backend():
    return "asyncio"
