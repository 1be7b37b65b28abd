"""What the search box of the list of runs finds, and `exportruns --search`."""

from django.db.models import Q

from agentseek.console.shared import lists
from agentseek.core.encoding import column_text
from agentseek.core.errors import Invalid


def matching(term: str) -> Q:
    if column_text(term) != term:
        raise Invalid("The search has a character that no run can have.")
    if not term:
        return Q()
    return lists.id_search(term, "run_id", "thread__pk") or lists.metadata_search(term)
