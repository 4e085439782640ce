import pytest

from sources.forge import transport


@pytest.fixture(autouse=True)
def no_certificates(monkeypatch, tmp_path_factory):
    """The fakes speak plain HTTP, and loading the world's certificates takes longer than most of these tests."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path_factory.getbasetemp()))


@pytest.fixture(autouse=True)
def retry_at_once(monkeypatch):
    monkeypatch.setattr(transport, "_RETRY_PAUSES", (0, 0, 0))
