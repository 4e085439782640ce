import msgspec
import pytest

from sources.feishu.settings import FeishuSettings
from tests.fakes.feishu.server import ENVIRON
from tests.fakes.intake import MemoryIntake


@pytest.fixture
def intake():
    return MemoryIntake()


@pytest.fixture
async def open_source(feishu, tmp_path):
    opened = []

    def open_source(environ=ENVIRON, **changes):
        opened.append(msgspec.convert(feishu.settings(**changes), FeishuSettings).open("chat", tmp_path, environ))
        return opened[-1]

    yield open_source
    for source in opened:
        await source.aclose()


@pytest.fixture
def source(open_source):
    return open_source()
