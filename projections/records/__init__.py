"""The current state, as folded from the log. Only folds change these records. They refer to texts by id."""

# ruff: noqa: F403
from projections.records.approvals import *
from projections.records.base import *
from projections.records.counts import *
from projections.records.cutoffs import *
from projections.records.effects import *
from projections.records.global_state import *
from projections.records.merges import *
from projections.records.places import *
from projections.records.shared_events import *
from projections.records.spending import *
from projections.records.tickets import *
from projections.records.transcripts import *
from projections.records.triggers import *
from projections.records.weeks import *
