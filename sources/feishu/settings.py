"""Registers `kind = "feishu"`. Its keys are in `config`, which the Source's own modules import."""

from collections.abc import Mapping
from pathlib import Path

from sources.feishu.config import FeishuConfig
from sources.port import Source


class FeishuSettings(FeishuConfig, frozen=True, kw_only=True, tag="feishu"):
    def open(self, name: str, home: Path, environ: Mapping[str, str]) -> Source:
        from sources.feishu.source import FeishuSource

        return FeishuSource(name, self, environ)
