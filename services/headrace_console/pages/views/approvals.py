"""An approval, as its notice and its form show it."""

from typing import NamedTuple

from markupsafe import Markup

from headrace.history.documents import WaitingApproval
from headrace_console.pages.views.form_fields import Field, fields_of
from headrace_console.pages.views.reports import markdown_as_html
from headrace_model.spec import Approval


class ApprovalView(NamedTuple):
    task: str
    approval: Approval
    details: Markup
    fields: list[Field]


def approval_view(waiting: WaitingApproval) -> ApprovalView:
    approval = waiting.approval
    details = markdown_as_html(approval.details or "")
    return ApprovalView(waiting.task, approval, details, fields_of(approval.params, {}))
