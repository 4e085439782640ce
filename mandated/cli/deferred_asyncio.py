"""SQLAlchemy imports asyncio for async drivers, which we do not use. That is a tenth of a short command's time."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _DeferredAsyncio(ModuleType):
    """Imports asyncio when it is first used. With `importlib.util.LazyLoader`, an `import` statement would do so."""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module("asyncio"), name)

    def iscoroutine(self, value: object) -> Any:
        """SQLAlchemy looks this one up while it is imported."""
        return self.__getattr__("iscoroutine")(value)

    def withdraw(self) -> None:
        if sys.modules.get("asyncio") is self:
            del sys.modules["asyncio"]


def import_sqlalchemy() -> None:
    """Only SQLAlchemy gets the deferred module. Any later `import asyncio` gets the real one."""
    sys.modules.setdefault("asyncio", deferred := _DeferredAsyncio("asyncio"))
    try:
        import_module("sqlalchemy.dialects.sqlite")
    finally:
        deferred.withdraw()
