"""AgentSeek's pages in Django's admin."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from django.contrib.admin import AdminSite


def register_admin(site: "AdminSite") -> None:
    """Add the pages to a custom `AdminSite`. The default site has the pages already."""
    # Imported here, so that this package can be imported before the models are loaded.
    from agentseek.console.registry import PAGES

    for model, page in PAGES.items():
        site.register(model, page)
