from django.contrib import admin

from desk.models import Order, Ticket

admin.site.register(Order, list_display=["item", "customer", "price", "is_refunded"])
admin.site.register(Ticket, list_display=["order", "status"], readonly_fields=["thread"])
