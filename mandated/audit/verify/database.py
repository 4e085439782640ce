"""Checking a log in its database: the chain, the texts and, if asked, every Decision."""

from collections.abc import Sequence
from contextlib import ExitStack

from eventlog.inspection import driver_errors, first_and_last_position, redacted_text_ids
from eventlog.store import PAGE, Head, Log, StoredEvent
from mandated.audit.verify.chain_check import ChainCheck, VerifyFailure, VerifyResult
from mandated.audit.verify.helpers import check_elsewhere, helpers_for
from mandated.audit.verify.pages import IntactPage, PageTexts, check_page
from mandated.audit.verify.signatures import Checkpoint
from mandated.queries.progress import Progress, unseen


def verify_log(
    log: Log,
    *,
    decisions: bool = False,
    checkpoints: Sequence[Checkpoint] = (),
    progress: Progress = unseen,
    after: Head | None = None,
) -> VerifyResult:
    """Reads no projection, and expects any cell to be damaged. The caller checks the checkpoints' signatures.

    With `after`, only the events that follow it are checked, and the chain must continue from its hash.
    """
    result = VerifyResult(texts=0)
    if after:
        result.events, result.head = after
    first, last = first_and_last_position(log)
    # Read ahead, because a redaction comes later in the log than the text that it erased.
    erased, total = redacted_text_ids(log), last or 0
    whole_pages, helpers = range(result.events, total - PAGE + 1, PAGE), helpers_for(total - result.events)
    with ExitStack() as stack:
        decision_check = None
        if decisions:
            # Judging is the slower job, so one helper stays ahead of it.
            intact = stack.enter_context(check_elsewhere(log, whole_pages, min(helpers, 1), erased, checkpoints))
            from mandated.audit.verify.decisions import check_decisions

            decision_check = stack.enter_context(check_decisions(result))
        else:
            # The helpers work back from the end, until this process meets them.
            intact = stack.enter_context(check_elsewhere(log, whole_pages[::-1], helpers, erased, checkpoints))
        chain = ChainCheck(result, checkpoints)
        walk = _Walk(log, result, chain, erased, intact)
        try:
            if first is not None and first < 1:
                raise VerifyFailure(first, "an event was inserted before position 1")
            while (start := result.events) < total:
                finding = walk.next_page()
                if decision_check:
                    good = (finding.position or 0) - 1 if finding else result.events
                    decision_check.check(log.bodies(start, good - start))
                if finding:
                    raise finding
                progress(min(total, result.events + (0 if decisions else len(intact) * PAGE)), total)
            chain.end()
            if decision_check:
                decision_check.end()
        except VerifyFailure as failure:
            result.fail(failure)
    return result


class _Walk:
    """Goes through the log in order, and keeps the result's counts."""

    def __init__(
        self, log: Log, result: VerifyResult, chain: ChainCheck, erased: set[int], intact: dict[Head, IntactPage]
    ) -> None:
        self._log, self._result, self._chain, self._erased, self._intact = log, result, chain, erased, intact
        self._page_size = PAGE
        self._newest_text = 0

    def next_page(self) -> VerifyFailure | None:
        """Check it, unless a helper has. Returns its earliest finding."""
        result = self._result
        if page := self._intact.pop(Head(result.events, result.head), None):
            result.events, result.head = page.through
            self._count(page.texts)
            return None
        texts, finding = check_page(self._log, self._read(result.events), self._chain, self._erased)
        if texts:
            self._count(texts)
        return finding

    def _read(self, after: int) -> Sequence[StoredEvent]:
        try:
            if page := self._log.page(after, self._page_size):
                return page
            raise VerifyFailure(after + 1, "the event is missing")
        except driver_errors(self._log) as error:
            if self._page_size == 1:
                raise VerifyFailure(after + 1, f"the event cannot be read: {getattr(error, 'orig', error)}") from None
        # One bad cell makes the driver refuse the whole page. Read row by row to find it.
        self._page_size = 1
        return self._read(after)

    def _count(self, texts: PageTexts) -> None:
        """Ids count up, so a lower one was counted with an earlier page."""
        stored, erased = ([id for id in ids if id > self._newest_text] for ids in (texts.stored, texts.erased))
        self._result.texts = (self._result.texts or 0) + len(stored)
        self._result.redacted += len(erased)
        self._newest_text = max(stored + erased, default=self._newest_text)
