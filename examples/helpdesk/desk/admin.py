from django.contrib import admin

from desk import bank
from desk.models import Order, Ticket


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    list_display = ["item", "customer", "price", "refunded_amount"]
    readonly_fields = ["is_refunded", "refunded_amount"]
    actions = ["confirm_refunds"]

    @admin.action(description="Play the bank: confirm the refunds", permissions=["change"])
    def confirm_refunds(self, request, orders):
        tickets = Ticket.objects.filter(order__in=orders, status="waiting for the bank")
        for ticket in tickets:
            bank.confirm(ticket)
        self.message_user(request, f"Refunds confirmed: {len(tickets)}.")


@admin.register(Ticket)
class TicketAdmin(admin.ModelAdmin):
    """A customer opens a ticket, and its runs change it."""

    list_display = ["__str__", "order", "status"]

    def has_add_permission(self, request):
        return False

    def has_change_permission(self, request, obj=None):
        return False
