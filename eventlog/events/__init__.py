"""Every kind of event. A class defined in one of these modules is known to the log without being listed anywhere."""

# ruff: noqa: F403
from eventlog.events.agents import *
from eventlog.events.approvals import *
from eventlog.events.base import *
from eventlog.events.left_behind import *
from eventlog.events.merges import *
from eventlog.events.operations import *
from eventlog.events.places import *
from eventlog.events.records import *
from eventlog.events.replies import *
from eventlog.events.settings import *
from eventlog.events.spending import *
from eventlog.events.tickets import *
from eventlog.events.triggers import *
from eventlog.events.work import *
