"""The fake's objects as JSON, with every field that GitHub's description requires."""

from datetime import UTC, datetime

_USER_LINKS = "avatar events followers following gists html organizations received_events repos starred subscriptions"
_REPOSITORY_LINKS = """archive assignees blobs branches collaborators comments commits compare contents contributors
    deployments downloads events forks git git_commits git_refs git_tags hooks html issue_comment issue_events issues
    keys labels languages merges milestones notifications pulls releases ssh stargazers statuses subscribers
    subscription svn tags teams trees"""
_REPOSITORY_FLAGS = """fork private archived disabled has_downloads has_projects has_wiki has_pages has_discussions"""
_REPOSITORY_COUNTS = """forks forks_count open_issues open_issues_count size stargazers_count watchers watchers_count
    network_count subscribers_count"""
_PULL_LINKS = "comments commits html issue review_comment review_comments self statuses"
LONG_AGO = "2020-01-01T00:00:00Z"


def stamp(seconds):
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def each(names, value, suffix=""):
    return {name + suffix: value for name in names.split()}


class Shapes:
    def __init__(self, site):
        self.site = site
        self.api = f"{site}/api/v3"

    def links(self, names):
        """Addresses that must be present and that nobody follows."""
        return {"url": self.api, **each(names, self.api, "_url")}

    def user(self, account):
        return account and self._user(account.login, account.id, account.type)

    def _user(self, login, identity, kind):
        return {
            **self.links(_USER_LINKS),
            **{"login": login, "id": identity, "node_id": f"U_{identity}", "type": kind},
            **{"gravatar_id": "", "site_admin": False},
        }

    def profile(self, account):
        return {
            **self.user(account),
            "user_view_type": "public",
            **each("bio blog company email hireable location name", None),
            **each("followers following public_gists public_repos", 0),
            **each("created_at updated_at", LONG_AGO),
        }

    def app(self, slug, permissions=()):
        return {
            **{"id": 1, "node_id": "A_1", "slug": slug, "name": slug, "description": None, "events": []},
            **{"owner": self._user("acme", 1, "Organization"), "permissions": dict(permissions)},
            **each("external_url html_url", self.site),
            **each("created_at updated_at", LONG_AGO),
        }

    def installation(self, identity, slug, permissions):
        return {
            **self.links("access_tokens html repositories"),
            **{"id": identity, "app_id": 1, "app_slug": slug, "target_id": 1, "target_type": "Organization"},
            **{"repository_selection": "all", "permissions": permissions, "events": []},
            "account": {**self._user("acme", 1, "Organization"), "name": "Acme", "slug": "acme"}
            | each("created_at updated_at", LONG_AGO),
            **each("single_file_name suspended_by suspended_at", None),
            **each("created_at updated_at", LONG_AGO),
        }

    def repository(self, repository):
        owner, name = repository.name.split("/")
        return {
            **self.links(_REPOSITORY_LINKS),
            **each(_REPOSITORY_FLAGS, False),
            **each(_REPOSITORY_COUNTS, 0),
            **each("description homepage language license mirror_url", None),
            **each("created_at updated_at pushed_at", LONG_AGO),
            **{"id": repository.id, "node_id": f"R_{repository.id}", "name": name, "full_name": repository.name},
            "owner": self._user(owner, 1, "Organization"),
            "clone_url": f"{self.site}/{repository.name}.git",
            "default_branch": "main",
            **{"has_issues": True, "has_pull_requests": repository.has_pull_requests},
            **{"private": repository.visibility != "public", "visibility": repository.visibility},
            "permissions": {"admin": False, "pull": True, "push": repository.member},
        }

    def branch(self, name, sha):
        tree = {"sha": sha, "url": self.api}
        detail = {"url": self.api, "author": None, "committer": None, "message": "", "comment_count": 0, "tree": tree}
        commit = {"sha": sha, "node_id": "C", "commit": detail, "author": {}, "committer": {}, "parents": []}
        return {
            **{"name": name, "commit": {**self.links("html comments"), **commit}},
            **{"protected": False, "protection": {}, "protection_url": self.api},
            "_links": each("html self", self.api),
        }

    def label(self, name):
        return {"id": 1, "node_id": "L", "url": self.api, "name": name, "color": "ffffff"} | {
            "default": False,
            "description": "",
        }

    def _text(self, text, page):
        return {
            **{"id": text.id, "node_id": f"N_{text.id}", "user": self.user(text.user), "body": text.body},
            **{"created_at": stamp(text.created), "updated_at": stamp(text.updated)},
            **{"url": self.api, "html_url": page, "author_association": "OWNER"},
        }

    def page(self, issue):
        return f"{self.site}/{issue.repository.name}/{'pull' if issue.branch else 'issues'}/{issue.number}"

    def issue(self, issue):
        merged = {"merged_at": stamp(issue.merged_by and issue.closed)}
        pull = {"pull_request": self.links("diff html patch") | merged} if issue.branch else {}
        return {
            **self.links("comments events labels"),
            **self._text(issue, self.page(issue)),
            **pull,
            **{"number": issue.number, "title": issue.title, "locked": False, "assignee": None, "milestone": None},
            **{"state": "closed" if issue.closed else "open", "closed_at": stamp(issue.closed)},
            "labels": [self.label(name) for name in issue.labels],
            "assignees": [self.user(account) for account in issue.assignees],
            "comments": len(issue.comments),
            "repository_url": f"{self.api}/repos/{issue.repository.name}",
        }

    def pull(self, pull):
        repository = self.repository(pull.repository)
        base = {"ref": pull.base, "label": pull.base, "repo": repository, "user": repository["owner"]}
        base["sha"] = pull.merged_onto or "0" * 40
        head = {**base, "ref": pull.branch, "sha": pull.sha, "repo": {**repository, "id": repository["id"] + pull.fork}}
        if pull.fork:
            head["repo"] |= {"full_name": f"fork/{pull.id}", "pushed_at": stamp(pull.pushes[-1][0])}
        return {
            **self.links("commits diff issue patch review_comment review_comments statuses"),
            **{key: value for key, value in self.issue(pull).items() if key not in ("pull_request", "repository_url")},
            # The description requires these two here, and its validator takes no null for the second.
            "labels": [self.label(name) | {"archived_at": None, "archived_by": base["user"]} for name in pull.labels],
            **each("additions changed_files commits deletions review_comments", 0),
            **{"id": pull.id + 10**9, "head": head, "base": base, "draft": pull.draft},
            **{"merged": bool(pull.merged_by), "merged_by": self.user(pull.merged_by)},
            **{"merged_at": stamp(pull.merged_by and pull.closed), "merge_commit_sha": pull.merge_commit},
            **{"mergeable": None, "mergeable_state": "unknown", "auto_merge": None, "maintainer_can_modify": False},
            "_links": each(_PULL_LINKS, {"href": self.api}),
        }

    def _parent(self, issue, kind):
        return f"{self.api}/repos/{issue.repository.name}/{kind}/{issue.number}"

    def comment(self, comment):
        if (issue := comment.issue) is None:
            return {**self._text(comment, self.site), "commit_id": comment.commit}
        if not comment.review:
            page = f"{self.page(issue)}#issuecomment-{comment.id}"
            return {**self._text(comment, page), "issue_url": self._parent(issue, "issues")}
        return {
            **self._text(comment, f"{self.page(issue)}#discussion_r{comment.id}"),
            **({"in_reply_to_id": comment.parent.id} if comment.parent else {}),
            **{"pull_request_url": self._parent(issue, "pulls"), "pull_request_review_id": comment.review.id},
            **{"path": "README.md", "line": 1, "diff_hunk": "@@ -1 +1 @@"},
            **each("commit_id original_commit_id", issue.sha),
            "_links": each("self html pull_request", {"href": self.api}),
        }

    def review(self, review):
        text = self._text(review, f"{self.page(review.issue)}#pullrequestreview-{review.id}")
        return {
            **{key: value for key, value in text.items() if not key.endswith("_at")},
            **{"state": review.state, "submitted_at": stamp(review.created), "commit_id": review.commit},
            "pull_request_url": self._parent(review.issue, "pulls"),
            "_links": each("html pull_request", {"href": self.api}),
        }

    def event(self, identity, event, actor, at):
        return {
            **{"id": identity, "node_id": "E", "url": self.api, "event": event, "actor": self.user(actor)},
            **{"created_at": stamp(at), "commit_id": None, "commit_url": None},
            "performed_via_github_app": self.app("web"),
        }

    def check_run(self, repository, check):
        home = {"id": repository.id, "url": self.api, "name": repository.name}
        pulls = [
            {"id": pull.id, "number": pull.number, "url": self.api}
            | each("head base", {"ref": pull.branch, "sha": pull.sha, "repo": home})
            for pull in repository.issues.values()
            if pull.sha == check.sha and not pull.fork
        ]
        return {
            **self.links("html details"),
            **{"id": check.id, "node_id": "CR", "name": check.name, "head_sha": check.sha, "external_id": None},
            **{"status": "completed", "conclusion": check.outcome, "check_suite": {"id": check.suite}},
            **each("started_at completed_at", stamp(check.at)),
            "output": {**each("title summary text", None), "annotations_url": self.api}
            | {"annotations_count": int(bool(check.annotation))},
            **{"app": self.app("github-actions"), "pull_requests": pulls},
        }

    def workflow_run(self, repository, check):
        return {
            **self.links("html jobs logs check_suite artifacts cancel rerun workflow"),
            **{"id": check.suite, "node_id": "W", "check_suite_id": check.suite, "run_number": 1, "workflow_id": 1},
            **{"head_sha": check.sha, "head_branch": None, "head_commit": None, "pull_requests": []},
            **{"status": "completed", "conclusion": check.outcome, "event": check.event, "path": "ci.yml"},
            **{"display_title": "CI", "repository": self.repository(repository)},
            "head_repository": {**self.repository(repository), "id": repository.id + check.fork},
            **({"actor": self.user(check.actor)} if check.actor else {}),
            **each("created_at updated_at", stamp(check.at)),
        }

    def job(self, check):
        return {
            **self.links("html run check_run"),
            **{"id": check.id, "node_id": "J", "run_id": check.suite, "name": check.name, "head_sha": check.sha},
            **{"status": "completed", "conclusion": check.outcome, "labels": []},
            **each("runner_id runner_name runner_group_id runner_group_name workflow_name head_branch", None),
            **each("created_at started_at completed_at", stamp(check.at)),
        }

    def status(self, status):
        return {
            **{"id": status.id, "node_id": "S", "state": status.outcome, "context": status.name, "url": self.api},
            **{"description": status.description, "target_url": status.link, "avatar_url": None},
            **each("created_at updated_at", stamp(status.at)),
        }

    def notification(self, issue):
        return {
            **self.links("subscription"),
            **{"id": str(issue.id), "unread": True, "reason": "mention", "last_read_at": None},
            **{"updated_at": stamp(issue.updated), "repository": self.repository(issue.repository)},
            "subject": {"title": issue.title, "type": "Issue", **self.links("latest_comment")},
        }
