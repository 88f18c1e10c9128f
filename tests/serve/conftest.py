import pytest

from runner.credentials import NOTIFY
from tests.serve.inbox import receiving


@pytest.fixture
def inbox(monkeypatch):
    with receiving() as inbox:
        monkeypatch.setenv(NOTIFY, inbox.addresses)
        yield inbox
