"""Resolves review threads, which only GraphQL can do."""

from typing import Final

from sources.forge.client import Endpoints
from sources.github.graphql import Connection, GraphQLObject, graphql
from sources.port import Undeliverable

_REVIEW_THREADS: Final = """
query ReviewThreads($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      reviewThreads(first: 100, after: $after) {
        pageInfo { hasNextPage endCursor }
        nodes { id isResolved comments(first: 1) { nodes { fullDatabaseId } } }
      }
    }
  }
}"""
_RESOLVE: Final = """
mutation Resolve($id: ID!) {
  resolveReviewThread(input: {threadId: $id}) { thread { id } }
}"""


class _FirstComment(GraphQLObject, frozen=True):
    full_database_id: str | int | None


class _ReviewThread(GraphQLObject, frozen=True):
    id: str
    is_resolved: bool
    comments: Connection[_FirstComment]


class _PullRequest(GraphQLObject, frozen=True):
    review_threads: Connection[_ReviewThread]


class _Repository(GraphQLObject, frozen=True):
    pull_request: _PullRequest | None


class _Data(GraphQLObject, frozen=True):
    repository: _Repository | None


async def resolve(api: Endpoints, number: int, first_comment: str) -> None:
    # Only the REST API is documented to follow a repository's rename.
    name = (await api.repository()).full_name
    api = api.client.endpoints(name)
    variables: dict[str, object] = dict(zip(("owner", "name"), name.split("/"), strict=True), number=number)
    while True:
        answer = await graphql(api, _REVIEW_THREADS, variables, _Data)
        if not (answer.repository and answer.repository.pull_request):
            raise Undeliverable(f"GitHub no longer has {name}#{number}")
        page = answer.repository.pull_request.review_threads
        for found in filter(None, page.nodes):
            if any(comment and str(comment.full_database_id) == first_comment for comment in found.comments.nodes):
                if not found.is_resolved:
                    await graphql(api, _RESOLVE, {"id": found.id}, GraphQLObject)
                return
        if not page.page_info.has_next_page:
            return
        variables["after"] = page.page_info.end_cursor
