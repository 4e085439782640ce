"""Fields that many routes share."""

from typing import Annotated

from msgspec import Meta

from mandated.web.route import Arguments

Number = Annotated[int, Meta(ge=0, le=2**62)]
Limit = Annotated[int, Meta(gt=0, le=1_000, description="The size of the page.")]
Before = Annotated[Number | None, Meta(description="Where the page ends. The `Link` header gives the next value.")]
At = Annotated[str | None, Meta(description="Show the past: a position in the log, or a time.")]
Reason = Annotated[str | None, Meta(description="Why you are doing this. It goes into the log.")]


class Paging(Arguments, frozen=True):
    limit: Limit = 100
    before: Before = None


class Past(Arguments, frozen=True):
    at: At = None


class ById(Arguments, frozen=True):
    id: str


class WithReason(Arguments, frozen=True):
    reason: Reason = None
