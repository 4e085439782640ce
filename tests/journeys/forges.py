"""What people do on a forge and what they see there, in the same words for the fake GitHub and the real Gitea."""

from typing import NamedTuple

from tests.fakes.github.server import TOKEN, WEBHOOK_SECRET
from tests.fakes.github.world import git
from tests.sources.gitea.rig import EVENTS, next_second
from tests.support.gitea import PASSWORD
from tests.support.home import eventually

FILE = "fix.txt"
"""The file that the agent writes, and that reviews are about."""


class Pull(NamedTuple):
    draft: bool
    body: str
    head: str


def by_the_bot(comments):
    """Without their markers."""
    return [comment.body.partition("\n\n")[2] for comment in comments if comment.user.login.startswith("agent")]


class OnGitHub:
    source, resolves_threads = "gh", True

    def __init__(self, github, *, private):
        self._github, self.url = github, github.url
        self._shop = github.create_repository("acme/shop", visibility="private" if private else "public")
        self.id, self.name, self.env = self._shop.id, self._shop.name, {"GH_TOKEN": TOKEN}

    def rename(self, name):
        self.name = f"acme/{name}"
        self._github.rename(self._shop, self.name)

    def delete(self):
        self._github.repositories.remove(self._shop)

    def new_shop(self):
        """Another repository, with the name that this one had at first."""
        return OnGitHub(self._github, private=False)

    def init_options(self, url):
        return ["--github", self.name, "--api-url", f"{url}/api/v3"]

    def send_webhooks(self, url):
        self._github.hook_url = url

    def old_issue(self, by, title, body, comments):
        self._github.ahead = -60
        issue = self._github.open_issue(self._shop, by, title, body)
        for author, text in comments:
            self._github.comment(issue, author, text)
        self._github.ahead = 0

    def comment(self, number, by, text):
        return self._github.comment(self._shop.issues[number], by, text).id

    def report_ci(self, commit, state, output=""):
        self._github.check(self._shop, commit, "tests", state, log=output)

    def request_changes(self, number, by, text, inline):
        self._github.review(self._shop.issues[number], by, "CHANGES_REQUESTED", text, inline)

    def approve(self, number, by):
        self._github.review(self._shop.issues[number], by, "APPROVED")

    def merge(self, number, by):
        self._github.merge(self._shop.issues[number], by)
        return self._shop.head("main")

    def pulls(self):
        issues = self._shop.issues.values()
        return {each.number: Pull(each.draft, each.body, each.sha) for each in issues if each.branch}

    def replies(self, number):
        return by_the_bot(self._shop.issues[number].comments)

    def inline_answers(self, number):
        """The bot's answers, by the text of the inline comment that they are under."""
        inline = self._shop.issues[number].inline
        return {first.body: by_the_bot(c for c in inline if c.parent is first) for first in inline if not first.parent}

    def unresolved(self, number):
        return [each.body for each in self._shop.issues[number].inline if not (each.parent or each.resolved)]

    def commits(self, number):
        return git(self._shop.folder, "rev-list", "--reverse", f"main..{self._shop.issues[number].sha}").split()

    def file_at(self, commit):
        return git(self._shop.folder, "show", f"{commit}:{FILE}")


class OnGitea:
    source, resolves_threads = "forge", False

    def __init__(self, gitea, **options):
        self._shop = gitea.create_repository(writers=("agent", "alice", "bob", "carol"), **options)
        self._shop.allow(gitea.user("mallory"), "read")
        self._user, self._owner, self._path = gitea.user, gitea.admin, self._shop.path
        self.id, self.url, self.name = self._shop.id, gitea.url, self._shop.full_name
        self.env = {"GITEA_TOKEN": gitea.user("agent").token, "GITEA_PASSWORD": PASSWORD}

    def rename(self, name):
        self.name = self._owner.patch(self._path, name=name)["full_name"]
        self._path = f"/repos/{self.name}"

    def delete(self):
        self._owner.delete(self._path)

    def new_shop(self):
        return OnGitea(self._shop.server, owner=self._shop.owner)

    def init_options(self, url):
        return ["--gitea", f"{url}/{self.name}"]

    def send_webhooks(self, url):
        self._shop.add_webhook(url, WEBHOOK_SECRET, EVENTS)

    def old_issue(self, by, title, body, comments):
        number = self._user(by).post(f"{self._path}/issues", title=title, body=body)["number"]
        for author, text in comments:
            self.comment(number, author, text)
        next_second()

    def comment(self, number, by, text):
        return self._user(by).post(f"{self._path}/issues/{number}/comments", body=text)["id"]

    def report_ci(self, commit, state, output=""):
        self._owner.post(f"{self._path}/statuses/{commit}", context="tests", state=state, description=output)

    def request_changes(self, number, by, text, inline):
        comments = [{"path": FILE, "new_position": line, "body": body} for line, body in enumerate(inline, 1)]
        self._user(by).post(
            f"{self._path}/pulls/{number}/reviews", event="REQUEST_CHANGES", body=text, comments=comments
        )

    def approve(self, number, by):
        self._user(by).post(f"{self._path}/pulls/{number}/reviews", event="APPROVED")

    def merge(self, number, by):
        user, path = self._user(by), f"{self._path}/pulls/{number}"
        user.patch(path, title=user.get(path)["title"].removeprefix("WIP: "))
        # Gitea refuses while it is still looking for conflicts.
        eventually(lambda: user.http.post(f"{path}/merge", json={"Do": "merge"}).is_success)
        return user.get(path)["merge_commit_sha"]

    def pulls(self):
        found = self._owner.get(f"{self._path}/pulls", state="all")
        return {each["number"]: Pull(each["draft"], each["body"], each["head"]["sha"]) for each in found}

    def replies(self, number):
        return self._by_the_bot(self._owner.get(f"{self._path}/issues/{number}/comments"))

    def inline_answers(self, number):
        path = f"{self._path}/pulls/{number}/reviews"
        inline = [
            each for review in self._owner.get(path) for each in self._owner.get(f"{path}/{review['id']}/comments")
        ]
        return {
            first["body"]: self._by_the_bot(each for each in inline if each["position"] == first["position"])
            for first in inline
            if first["user"]["login"] != "agent"
        }

    def commits(self, number):
        found = self._owner.get(f"{self._path}/commits", sha=self.pulls()[number].head, stat=False, **{"not": "main"})
        return [each["sha"] for each in reversed(found)]

    def file_at(self, commit):
        return self._owner.http.get(f"{self._path}/raw/{FILE}", params={"ref": commit}).text.strip()

    def _by_the_bot(self, comments):
        return [each["body"].partition("\n\n")[2] for each in comments if each["user"]["login"] == "agent"]
