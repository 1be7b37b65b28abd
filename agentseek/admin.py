from django.contrib import admin

from agentseek.console import register_admin

register_admin(admin.site)
