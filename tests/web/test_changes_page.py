"""The Changes page, and its API."""

from tests.journeys.test_changes import PUBLISHES, merged
from tests.support.home import INBOX, Mandated, command_executor, message
from tests.web.shop import open_shop


def test_the_page_and_the_api_list_the_merges_and_keep_names_as_text(tmp_path):
    mandated = Mandated(tmp_path, INBOX + command_executor(PUBLISHES, tmp_path))
    mandated.run(message(1, 1, "alice", "@agent one"), message(2, 2, "alice", "@agent two"))
    mandated.run(merged(3, "T-1", at="2026-03-01T10:00Z"), merged(4, "T-2", merged_by="<b>eve</b>", reviews=[]))
    tokens = {"ada": mandated("token", "create", "ada", "--role", "auditor").out.strip()}

    with open_shop((mandated, tokens)) as shop:
        get = shop["ada"].get
        assert get("/api/changes").json() == mandated.rows("changes")
        assert [row["ticket"] for row in get("/api/changes?until=2026-04").json()] == ["T-1"]
        assert get("/api/changes.csv").text.lstrip("\ufeff") == mandated("changes", "--csv").out.lstrip("\ufeff")
        page = get("/changes?since=2026-04&flagged=true").text

    assert "&lt;b&gt;eve&lt;/b&gt;" in page
    assert "inbox:T-2/pr" in page
    assert "inbox:T-1/pr" not in page
