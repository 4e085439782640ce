"""The kinds of Source that a configuration can name."""

from sources.feishu.settings import FeishuSettings
from sources.github.settings import GitHubSettings
from sources.inbox.settings import InboxSettings

AnySourceSettings = InboxSettings | GitHubSettings | FeishuSettings
