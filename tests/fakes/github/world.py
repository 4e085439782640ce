"""What the fake GitHub holds, and what people and CI can do to it. Every action sends its webhooks."""

import itertools
import os
import subprocess
import threading
import time
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path

from tests.fakes.github.shapes import Shapes

GIT_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
}


def git(folder, *arguments, stdin=None):
    done = subprocess.run(
        ["git", "-C", folder, *arguments], input=stdin, env=GIT_ENVIRONMENT, capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


@dataclass(frozen=True)
class Account:
    login: str
    id: int
    type: str = "User"


@dataclass(eq=False)
class Repository:
    id: int
    name: str
    folder: Path
    member: bool = True
    """The bot has been given access."""
    drafts: bool = True
    has_pull_requests: bool = True
    visibility: str = "public"
    former_names: list = field(default_factory=list)
    issues: dict = field(default_factory=dict)
    checks: list = field(default_factory=list)
    statuses: list = field(default_factory=list)
    commit_comments: list = field(default_factory=list)
    writers: set = field(default_factory=set)
    activity: list = field(default_factory=list)
    """Each push as its time, its account and its branch."""

    def head(self, ref):
        """Refs are never packed here, and reading one spares a process."""
        file = self.folder / "refs/heads" / ref
        return file.read_text().strip() if file.is_file() else None


@dataclass(eq=False, kw_only=True)
class Text:
    id: int
    user: Account | None
    body: str | None
    created: int
    updated: int
    edits: list = field(default_factory=list)
    """Each as its time, its editor, and the body before it. A body of `...` was deleted from the history."""


@dataclass(eq=False, kw_only=True)
class Issue(Text):
    repository: Repository
    number: int
    title: str
    labels: list = field(default_factory=list)
    assignees: list = field(default_factory=list)
    comments: list = field(default_factory=list)
    events: list = field(default_factory=list)
    closed: int | None = None
    closed_by: Account | None = None
    moved_to: "Issue | None" = None
    # The rest is for pull requests.
    branch: str | None = None
    base: str = "main"
    sha: str | None = None
    fork: bool = False
    pushes: list = field(default_factory=list)
    """To the fork's branch, each as its time and its commit."""
    draft: bool = False
    merged_by: Account | None = None
    merge_commit: str | None = None
    merged_onto: str | None = None
    reviews: list = field(default_factory=list)
    inline: list = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class Comment(Text):
    issue: Issue | None
    review: "Review | None" = None
    parent: "Comment | None" = None
    commit: str | None = None
    resolved: bool = False


@dataclass(eq=False, kw_only=True)
class Review(Text):
    issue: Issue
    state: str
    commit: str | None = None


@dataclass(frozen=True)
class Check:
    """A check run, or a commit status."""

    id: int
    suite: int
    name: str
    sha: str
    outcome: str
    at: int
    log: str = ""
    annotation: str | None = None
    event: str = "push"
    actor: Account | None = None
    fork: bool = False
    description: str | None = None
    link: str | None = None


def atomic(action):
    """No request sees the action half done."""

    @wraps(action)
    def locked(world, *arguments, **options):
        with world.lock:
            return action(world, *arguments, **options)

    return locked


class World:
    def __init__(self, folder, url, emit):
        self.folder = folder
        self.shapes = Shapes(url)
        self.repositories = []
        self.accounts = {"ghost": Account("ghost", 10137)}
        self.texts = {}
        self.teams = {}
        """By `org/slug`, the logins of its own members. An entry with a `/` is a child team."""
        self.ahead = 0
        """Seconds by which GitHub's clock leads the real one."""
        self.stopped_at = None
        self.lock = threading.RLock()
        self._ids = itertools.count(3_000_000_000)
        self._emit = emit

    def now(self):
        return int(self.stopped_at or time.time()) + self.ahead

    def account(self, login):
        if login is None or isinstance(login, Account):
            return login
        kind = "Bot" if login.endswith("[bot]") else "User"
        return self.accounts.setdefault(login, Account(login, next(self._ids), kind))

    def members(self, team):
        found = (self.members(each) if "/" in each else [self.account(each)] for each in self.teams[team])
        return list(dict.fromkeys(itertools.chain(*found)))

    @atomic
    def create_repository(self, name, **options):
        identity = next(self._ids)
        repository = Repository(identity, name, self.folder / f"{identity}.git", **options)
        git(self.folder, "init", "--bare", "--template=", "--initial-branch=main", repository.folder)
        self.commit(repository, "main", "README.md", "Hello\n")
        self.repositories.append(repository)
        return repository

    @atomic
    def rename(self, repository, name):
        repository.former_names.append(repository.name)
        repository.name = name

    @atomic
    def commit(self, repository, branch, path, content):
        parent = repository.head(branch) or repository.head("main")
        script = (
            f"commit refs/heads/{branch}\ncommitter Test <test@example.invalid> {self.now()} +0000\ndata 6\nChange\n"
        )
        script += f"from {parent}\n" if parent else ""
        script += f"M 644 inline {path}\ndata {len(content.encode())}\n{content}\n"
        git(repository.folder, "fast-import", "--quiet", stdin=script)
        self.pushed(repository)
        return repository.head(branch)

    def pushed(self, repository):
        for pull in repository.issues.values():
            if pull.branch and not (pull.fork or pull.closed) and (sha := repository.head(pull.branch)) != pull.sha:
                pull.sha, pull.updated = sha, self.now()
                git(repository.folder, "update-ref", f"refs/pull/{pull.number}/head", sha)
                self._tell(pull, "synchronize", None)

    @atomic
    def open_issue(self, repository, by, title, body=None, **pull):
        number = len(repository.issues) + 1
        issue = repository.issues[number] = self._text(
            Issue, by, body, repository=repository, number=number, title=title, **pull
        )
        if issue.branch:
            issue.sha = repository.head(issue.branch)
            git(repository.folder, "update-ref", f"refs/pull/{number}/head", issue.sha)
            if issue.fork:
                git(repository.folder, "branch", "-D", issue.branch)
                issue.pushes.append((self.now() - 5, issue.sha))
        self._tell(issue, "opened", by)
        return issue

    @atomic
    def push_to_fork(self, pull, path, content):
        folder = pull.repository.folder
        git(folder, "update-ref", f"refs/heads/{pull.branch}", pull.sha)
        pull.sha, pull.updated = self.commit(pull.repository, pull.branch, path, content), self.now()
        git(folder, "update-ref", f"refs/pull/{pull.number}/head", pull.sha)
        git(folder, "branch", "-D", pull.branch)
        pull.pushes.append((self.now(), pull.sha))

    @atomic
    def change_base(self, pull, by, base):
        pull.base = base
        self._event(pull, "base_ref_changed", by)

    @atomic
    def reopen(self, issue, by):
        issue.closed = issue.closed_by = None
        self._event(issue, "reopened", by)
        self._tell(issue, "reopened", by)

    @atomic
    def comment(self, issue, by, body):
        comment = self._text(Comment, by, body, issue=issue)
        issue.comments.append(comment)
        issue.updated = self.now()
        self._tell(comment, "created", by)
        return comment

    def comment_on_commit(self, repository, sha, by, body):
        repository.commit_comments.append(self._text(Comment, by, body, issue=None, commit=sha))
        return repository.commit_comments[-1]

    @atomic
    def review(self, pull, by, state, body="", inline=(), drafted=0, parent=None):
        """`drafted` is how many seconds ago the inline comments were written."""
        review = self._text(Review, by, body, issue=pull, state=state, commit=pull.sha)
        comments = [self._text(Comment, by, text, issue=pull, review=review, parent=parent) for text in inline]
        for comment in comments:
            comment.created = comment.updated = comment.created - drafted
        pull.inline += comments
        pull.reviews.append(review)
        pull.updated = self.now()
        self._tell(review, "submitted", by)
        for comment in comments:
            self._tell(comment, "created", by)
        return comments

    @atomic
    def dismiss(self, review, by):
        review.state = "DISMISSED"
        self._tell(review, "dismissed", by)

    def reply(self, first, by, body):
        return self.review(first.issue, by, "COMMENTED", inline=[body], parent=first)[0]

    @atomic
    def edit(self, text, by, body):
        before, text.body, text.updated = text.body, body, self.now()
        text.edits.append((self.now(), self.account(by), before))
        self._tell(text, "edited", by, changes={"body": {"from": before}})

    @atomic
    def retitle(self, issue, by, title):
        before, issue.title = issue.title, title
        self._event(issue, "renamed", by, rename={"from": before, "to": title})
        self._tell(issue, "edited", by, changes={"title": {"from": before}})

    @atomic
    def delete(self, comment, by):
        (comment.issue.inline if comment.review else comment.issue.comments).remove(comment)
        del self.texts[comment.id]
        self._tell(comment, "deleted", by)

    @atomic
    def assign(self, issue, by, to):
        issue.assignees.append(self.account(to))
        assignee = self.shapes.user(self.account(to))
        # GitHub has been seen to give the assignee as the actor.
        self._event(issue, "assigned", to, assignee=assignee, assigner=self.shapes.user(self.account(by)))
        self._tell(issue, "assigned", by, assignee=assignee)

    @atomic
    def take_back(self, issue, by):
        """Remove all assignees and labels."""
        for account in issue.assignees:
            self._event(
                issue, "unassigned", by, assignee=self.shapes.user(account), assigner=self.shapes.user(self.account(by))
            )
        for name in issue.labels:
            self._event(issue, "unlabeled", by, label=self.shapes.label(name))
        issue.assignees, issue.labels = [], []

    @atomic
    def label(self, issue, by, name):
        issue.labels.append(name)
        self._event(issue, "labeled", by, label=self.shapes.label(name))
        self._tell(issue, "labeled", by, label=self.shapes.label(name))

    @atomic
    def close(self, issue, by):
        issue.closed = issue.updated = self.now()
        issue.closed_by = self.account(by)
        self._tell(issue, "closed", by)

    @atomic
    def merge(self, pull, by, squash=False):
        folder, base = pull.repository.folder, f"refs/heads/{pull.base}"
        tree = git(folder, "merge-tree", "--write-tree", base, pull.sha)
        pull.merged_onto, parents = pull.repository.head(pull.base), ["-p", base, *(() if squash else ("-p", pull.sha))]
        pull.merge_commit = git(folder, "commit-tree", tree, *parents, "-m", f"Merge #{pull.number}")
        git(folder, "update-ref", base, pull.merge_commit)
        pull.merged_by = self.account(by)
        self.close(pull, by)
        self.pushed(pull.repository)

    @atomic
    def transfer(self, old, by, repository):
        number = len(repository.issues) + 1
        new = replace(old, id=next(self._ids), repository=repository, number=number, events=list(old.events))
        new.comments = [replace(comment, id=next(self._ids), issue=new) for comment in old.comments]
        self.texts |= {text.id: text for text in (new, *new.comments)}
        self._event(new, "transferred", by, lock_reason=None)
        repository.issues[number] = old.moved_to = new
        for issue, action, word, other in ((old, "transferred", "new", new), (new, "opened", "old", old)):
            changes = {
                f"{word}_issue": self.shapes.issue(other),
                f"{word}_repository": self.shapes.repository(other.repository),
            }
            self._tell(issue, action, by, changes=changes)
        return new

    @atomic
    def check(self, repository, sha, name, conclusion, log="", suite=None, **run):
        check = Check(next(self._ids), suite or next(self._ids), name, sha, conclusion, self.now(), log, **run)
        repository.checks.append(check)
        run = self.shapes.check_run(repository, check)
        # A fork's branch may have the same name.
        branch = "main" if repository.head("main") == sha or check.fork else None
        suite = {**run, "id": check.suite, "head_branch": branch}
        self._send("check_run", repository, "ci", action="completed", check_run={**run, "check_suite": suite})
        self._send("check_suite", repository, "ci", action="completed", check_suite={**suite, "check_suite": None})
        return check

    @atomic
    def status(self, repository, sha, context, state, by="ci", **texts):
        status = Check(next(self._ids), 0, context, sha, state, self.now(), actor=self.account(by), **texts)
        repository.statuses.append(status)
        branches = [{"name": "main", "commit": {"sha": repository.head("main")}}]
        self._send("status", repository, by, **self.shapes.status(status), sha=sha, branches=branches)
        return status

    def _text(self, kind, by, body, **fields):
        now = self.now()
        text = kind(id=next(self._ids), user=self.account(by), body=body, created=now, updated=now, **fields)
        self.texts[text.id] = text
        return text

    def _event(self, issue, event, by, **details):
        issue.updated = self.now()
        issue.events.append(self.shapes.event(next(self._ids), event, self.account(by), self.now()) | details)

    def _tell(self, text, action, by, **extra):
        shapes, issue = self.shapes, text if isinstance(text, Issue) else text.issue
        if isinstance(text, Review):
            review = {**shapes.review(text), "state": text.state.lower()}
            event, subject = "pull_request_review", {"review": review, "pull_request": shapes.pull(issue)}
        elif isinstance(text, Comment) and text.review:
            event = "pull_request_review_comment"
            subject = {"comment": shapes.comment(text), "pull_request": shapes.pull(issue)}
        elif isinstance(text, Comment):
            event, subject = "issue_comment", {"comment": shapes.comment(text), "issue": shapes.issue(issue)}
        elif issue.branch:
            event, subject = "pull_request", {"pull_request": shapes.pull(issue)}
        else:
            event, subject = "issues", {"issue": shapes.issue(issue)}
        self._send(event, issue.repository, by, action=action, **subject, **extra)

    def _send(self, event, repository, by, **payload):
        sender = self.shapes.user(self.account(by or "ghost"))
        self._emit(event, {**payload, "repository": self.shapes.repository(repository), "sender": sender})
