import os

from django.core.asgi import get_asgi_application

import agentseek

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "helpdesk.settings")

application = agentseek.wrap_asgi(get_asgi_application())
