"""The fake's REST and GraphQL operations."""

import re
from dataclasses import dataclass, field
from datetime import datetime

from tests.fakes.github.shapes import stamp
from tests.fakes.github.world import git

ROUTES = []
MAX_BODY = 65_536


@dataclass
class Answer(Exception):
    status: int
    content: object = None
    headers: dict = field(default_factory=dict)
    listing: str | None = None
    """The key of the list to page through, where the content is an object."""


def refusal(status, message, **more):
    return Answer(status, {"message": message, **more})


def invalid(message):
    return refusal(422, "Validation Failed", errors=[{"resource": "PullRequest", "code": "custom", "message": message}])


def route(method, pattern):
    def register(handler):
        ROUTES.append((method, re.compile(pattern), handler))
        return handler

    return register


@dataclass
class Call:
    """One request. A pattern that starts with `~` is for a path under `repository`."""

    github: object
    query: dict
    body: dict
    caller: object
    repository: object = None

    @property
    def shapes(self):
        return self.github.shapes

    def issue(self, number):
        if (issue := self.repository.issues.get(int(number))) is None or issue.moved_to:
            raise refusal(404, "Not Found")
        return issue

    def pull(self, number):
        if not (pull := self.issue(number)).branch:
            raise refusal(404, "Not Found")
        return pull

    def issues(self):
        return [issue for issue in self.repository.issues.values() if not issue.moved_to]

    def feed(self, texts, shape, direction="asc"):
        since = datetime.fromisoformat(self.query["since"]).timestamp() if "since" in self.query else 0
        order = self.query.get("sort", "created")
        texts = sorted((text for text in texts if text.updated >= since), key=lambda t: (getattr(t, order), t.id))
        return [shape(text) for text in texts[:: -1 if self.query.get("direction", direction) == "desc" else 1]]

    def in_state(self, issues):
        wanted = self.query.get("state", "open")
        return [issue for issue in issues if wanted in ("all", "closed" if issue.closed else "open")]

    def text(self):
        if len(self.body["body"]) > MAX_BODY:
            raise invalid("body is too long (maximum is 65536 characters)")
        return self.body["body"]


@route("GET", "/user")
def user(call):
    if call.caller.type == "Bot":
        raise refusal(403, "Resource not accessible by integration")
    return Answer(200, call.shapes.profile(call.caller), {"X-OAuth-Scopes": call.github.scopes})


@route("GET", "/user/repos")
def own_repositories(call):
    return [call.shapes.repository(repository) for repository in call.github.repositories if repository.member]


@route("GET", "/installation/repositories")
def granted_repositories(call):
    return Answer(200, {"repositories": own_repositories(call)}, listing="repositories")


@route("GET", "/notifications")
def notifications(call):
    called = [
        issue
        for repository in call.github.repositories
        for issue in repository.issues.values()
        if any(f"@{call.caller.login}" in (text.body or "") for text in (issue, *issue.comments))
    ]
    return Answer(200, call.feed(called, call.shapes.notification), {"X-Poll-Interval": call.github.poll_interval})


@route("GET", "/app")
def app(call):
    return call.shapes.app(call.github.bot, call.github.permissions)


@route("GET", r"/(?:orgs|users)/[^/]+/installation|~/installation")
def installation(call):
    return call.shapes.installation(7, call.github.bot, call.github.permissions)


@route("POST", "/app/installations/7/access_tokens")
def access_token(call):
    token, expires = call.github.grant()
    return Answer(201, {"token": token, "expires_at": stamp(expires)})


@route("GET", "/orgs/([^/]+)/teams/([^/]+)/members")
def team_members(call, organization, slug):
    github, team = call.github, f"{organization.lower()}/{slug}"
    if call.caller.type == "Bot" and "members" not in github.permissions:
        raise refusal(403, "Resource not accessible by integration")
    if team not in github.teams or (call.caller.type != "Bot" and ":org" not in github.scopes):
        raise refusal(404, "Not Found")
    return [call.shapes.user(account) for account in github.members(team)]


@route("GET", "~")
def repository(call):
    return call.shapes.repository(call.repository)


@route("GET", r"/repos/fork/(\d+)/activity")
def fork_activity(call, identity):
    """Each pull request has a fork of its own, named by its id."""
    pull = call.github.texts[int(identity)]
    ref = f"refs/heads/{pull.branch}"
    pushes = [{"ref": ref, "after": sha, "timestamp": stamp(at), "activity_type": "push"} for at, sha in pull.pushes]
    return pushes[::-1] if call.query.get("ref", ref) == ref else []


@route("GET", "~/branches/(.+)")
def branch(call, name):
    if (sha := call.repository.head(name)) is None:
        raise refusal(404, "Branch not found")
    return call.shapes.branch(name, sha)


@route("GET", "~/issues")
def issues(call):
    return call.feed(call.in_state(call.issues()), call.shapes.issue, "desc")


@route("GET", "~/(issues|pulls)/comments")
def all_comments(call, kind):
    comments = [c for issue in call.issues() for c in (issue.comments if kind == "issues" else issue.inline)]
    return call.feed(comments, call.shapes.comment)


@route("GET", r"~/issues/(\d+)")
def issue(call, number):
    # Only the issue itself redirects after a transfer. Its comments and events are not found.
    if new := getattr(call.repository.issues.get(int(number)), "moved_to", None):
        location = f"{call.shapes.api}/repos/{new.repository.name}/issues/{new.number}"
        raise Answer(301, {"message": "Moved Permanently"}, {"Location": location})
    return {**call.shapes.issue(call.issue(number)), "closed_by": call.shapes.user(call.issue(number).closed_by)}


@route("GET", r"~/issues/(\d+)/events")
def events(call, number):
    return call.issue(number).events


@route("GET", r"~/issues/comments/(\d+)")
def comment(call, id):
    found = next((each for issue in call.issues() for each in issue.comments if each.id == int(id)), None)
    if found is None:
        raise refusal(404, "Not Found")
    return call.shapes.comment(found)


@route("GET", r"~/issues/(\d+)/comments")
def comments(call, number):
    return call.feed(call.issue(number).comments, call.shapes.comment)


@route("POST", r"~/issues/(\d+)/comments")
def create_comment(call, number):
    return Answer(201, call.shapes.comment(call.github.comment(call.issue(number), call.caller, call.text())))


@route("GET", "~/pulls")
def pulls(call):
    owner, head = call.repository.name.partition("/")[0], call.query.get("head")
    pulls = [pull for pull in call.in_state(call.issues()) if pull.branch]
    pulls = [pull for pull in pulls if head in (None, f"{'fork' if pull.fork else owner}:{pull.branch}")]
    # The list has only `merged_at` to show a merge.
    left_out = ("merged", "merged_by")
    return [{k: v for k, v in pull.items() if k not in left_out} for pull in call.feed(pulls, call.shapes.pull, "desc")]


@route("POST", "~/pulls")
def create_pull(call):
    repository, head, base, draft = call.repository, call.body["head"], call.body["base"], call.body.get("draft", False)
    if any(pull.branch == head and not (pull.closed or pull.fork) for pull in call.issues()):
        raise invalid(f"A pull request already exists for {repository.name.partition('/')[0]}:{head}.")
    if repository.head(head) in (None, repository.head(base)):
        raise invalid(f"No commits between {base} and {head}")
    if draft and not repository.drafts:
        raise invalid("Draft pull requests are not supported in this repository.")
    pull = call.github.open_issue(
        repository, call.caller, call.body["title"], call.text(), branch=head, base=base, draft=draft
    )
    return Answer(201, call.shapes.pull(pull))


@route("GET", r"~/pulls/(\d+)")
def pull(call, number):
    return call.shapes.pull(call.pull(number))


@route("PATCH", r"~/pulls/(\d+)")
def update_pull(call, number):
    pull = call.pull(number)
    if "title" in call.body:
        call.github.retitle(pull, call.caller, call.body["title"])
    if "body" in call.body:
        call.github.edit(pull, call.caller, call.text())
    if "base" in call.body:
        call.github.change_base(pull, call.caller, call.body["base"])
    return call.shapes.pull(pull)


def _commits(call, base, head):
    lines = git(call.repository.folder, "log", "--reverse", "--format=%H %aI", f"{base}..{head}").splitlines()
    return [{"sha": sha, "commit": {"author": {"date": date}}} for sha, date in map(str.split, lines)]


@route("GET", r"~/pulls/(\d+)/commits")
def pull_commits(call, number):
    pull = call.pull(number)
    return _commits(call, pull.merged_onto or pull.base, pull.sha)[:250]


@route("GET", r"~/compare/(.+)\.\.\.(\w+)")
def compare(call, base, head):
    return Answer(200, {"commits": _commits(call, base, head)}, listing="commits")


@route("GET", "~/collaborators/([^/]+)/permission")
def permission(call, login):
    level = "write" if login in call.repository.writers else "read"
    return {"permission": level, "role_name": level, "user": None}


@route("GET", "~/activity")
def activity(call):
    return [
        {"ref": f"refs/heads/{branch}", "timestamp": stamp(at), "activity_type": "push", "actor": call.shapes.user(by)}
        for at, by, branch in call.repository.activity[::-1]
        if call.query.get("actor", by.login) == by.login
    ]


@route("GET", r"~/commits/(\w+)/statuses")
def statuses(call, sha):
    found = [status for status in call.repository.statuses[::-1] if status.sha == sha]
    return [call.shapes.status(status) | {"creator": call.shapes.user(status.actor)} for status in found]


@route("POST", r"~/statuses/(\w+)")
def create_status(call, sha):
    if call.caller.type == "Bot" and call.github.permissions["statuses"] != "write":
        raise refusal(403, "Resource not accessible by integration")
    texts = {"description": call.body.get("description"), "link": call.body.get("target_url")}
    if len(texts["description"] or "") > 140:
        raise invalid("description is too long (maximum is 140 characters)")
    status = call.github.status(call.repository, sha, call.body["context"], call.body["state"], call.caller, **texts)
    return Answer(201, call.shapes.status(status))


@route("GET", r"~/pulls/(\d+)/reviews")
def reviews(call, number):
    return [call.shapes.review(review) for review in call.pull(number).reviews]


@route("GET", r"~/pulls/(\d+)/comments")
def review_comments(call, number):
    return call.feed(call.pull(number).inline, call.shapes.comment)


@route("POST", r"~/pulls/(\d+)/comments/(\d+)/replies")
def create_reply(call, number, identity):
    first = call.github.texts.get(int(identity))
    if first not in call.pull(number).inline or first.parent:
        raise refusal(404, "Parent comment not found")
    return Answer(201, call.shapes.comment(call.github.reply(first, call.caller, call.text())))


@route("GET", r"~/commits/(\w+)/comments")
def commit_comments(call, sha):
    return [call.shapes.comment(comment) for comment in call.repository.commit_comments if comment.commit == sha]


@route("POST", r"~/commits/(\w+)/comments")
def create_commit_comment(call, sha):
    return Answer(
        201, call.shapes.comment(call.github.comment_on_commit(call.repository, sha, call.caller, call.text()))
    )


def _listing(key, items, **more):
    return Answer(200, {"total_count": len(items), key: items, **more}, listing=key)


@route("GET", r"~/commits/(\w+)/check-runs")
def check_runs(call, sha):
    checks = [check for check in call.repository.checks if check.sha == sha]
    return _listing("check_runs", [call.shapes.check_run(call.repository, check) for check in checks])


@route("GET", r"~/check-runs/(\d+)/annotations")
def annotations(call, run):
    notes = [check.annotation for check in call.repository.checks if check.id == int(run) and check.annotation]
    return [{"path": ".github", "annotation_level": "failure", "message": note} for note in notes]


@route("GET", r"~/commits/(\w+)/status")
def combined_status(call, sha):
    latest = {status.name: call.shapes.status(status) for status in call.repository.statuses if status.sha == sha}
    more = {"state": "pending", "sha": sha, "repository": repository(call), **call.shapes.links("commit")}
    return _listing("statuses", list(latest.values()), **more)


@route("GET", "~/actions/runs")
def workflow_runs(call):
    checks = [check for check in call.repository.checks if check.sha == call.query["head_sha"]]
    worst = {check.suite: check for check in sorted(checks, key=lambda check: check.outcome == "failure")}
    return _listing("workflow_runs", [call.shapes.workflow_run(call.repository, check) for check in worst.values()])


@route("GET", r"~/actions/runs/(\d+)/jobs")
def jobs(call, run):
    return _listing("jobs", [call.shapes.job(check) for check in call.repository.checks if check.suite == int(run)])


@route("GET", r"~/actions/jobs/(\d+)/logs")
def job_log(call, job):
    return Answer(302, headers={"Location": f"{call.github.storage_url}/logs/{job}"})


@route("POST", "/graphql")
def graphql(call):
    operation = call.body["query"].split()[1].partition("(")[0]
    return _OPERATIONS[operation](call, **call.body["variables"])


def _actor(account):
    return account and {"login": account.login.removesuffix("[bot]"), "__typename": account.type}


def _edits(call, ids):
    def node(text):
        # Once a text is edited, its first version is part of the history too.
        history = [(text.created, text.user), *(edit[:2] for edit in text.edits)] if text.edits else []
        bodies = [*(edit[2] for edit in text.edits), text.body]
        revisions = [
            {"editedAt": stamp(at), "editor": _actor(by)}
            | ({"diff": "deleted", "deletedAt": stamp(at)} if body is ... else {"diff": body, "deletedAt": None})
            for (at, by), body in zip(history, bodies, strict=False)
        ][::-1]
        first = int(re.search(r"userContentEdits\(first: (\d+)", call.body["query"])[1])
        last = revisions[0] if revisions else {"editedAt": None, "editor": None}
        return {
            **{"id": f"N_{text.id}", "lastEditedAt": last["editedAt"], "editor": last["editor"]},
            "userContentEdits": {"pageInfo": {"hasNextPage": len(revisions) > first}, "nodes": revisions[:first]},
        }

    if len(ids) > 100:
        return {"errors": [{"type": "ARGUMENT_LIMIT", "message": "You may not provide more than 100 node ids"}]}
    texts = [call.github.texts.get(int(identity.removeprefix("N_"))) for identity in ids]
    errors = [{"type": "NOT_FOUND", "message": "Could not resolve to a node"} for text in texts if text is None]
    return {"data": {"nodes": [text and node(text) for text in texts]}, "errors": errors}


def _review_threads(call, owner, name, number, after=None):
    home = next(repository for repository in call.github.repositories if repository.name == f"{owner}/{name}")
    if number not in home.issues:
        error = {"type": "NOT_FOUND", "message": f"Could not resolve to a PullRequest with the number of {number}."}
        return {"data": {"repository": {"pullRequest": None}}, "errors": [error]}
    firsts = [comment for comment in home.issues[number].inline if not comment.parent]
    end = int(after or 0) + call.github.page_limit
    nodes = [
        {
            "id": f"T_{first.id}",
            "isResolved": first.resolved,
            "comments": {"nodes": [{"fullDatabaseId": str(first.id)}]},
        }
        for first in firsts[int(after or 0) : end]
    ]
    threads = {"pageInfo": {"hasNextPage": end < len(firsts), "endCursor": str(end)}, "nodes": nodes}
    return {"data": {"repository": {"pullRequest": {"reviewThreads": threads}}}}


def _resolve(call, id):
    call.github.texts[int(id.removeprefix("T_"))].resolved = True
    return {"data": {"resolveReviewThread": {"thread": {"id": id}}}}


_OPERATIONS = {
    "Edits": _edits,
    "ReviewThreads": _review_threads,
    "Resolve": _resolve,
    "Viewer": lambda call: {"data": {"viewer": _actor(call.caller)}},
}
