from django.contrib import admin

from agentseek.console import register

register(admin.site)
