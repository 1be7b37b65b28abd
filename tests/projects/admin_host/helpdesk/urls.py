from django.contrib import admin
from django.urls import include, path

import agentseek
from helpdesk.models import Remark, Ticket

operations = admin.AdminSite(name="operations")
agentseek.register_admin(operations)
admin.site.register(Ticket)
operations.register(Remark)

urlpatterns = [
    path("backoffice/", admin.site.urls),
    path("operations/", operations.urls),
    path("agents/", include("agentseek.urls")),
]
