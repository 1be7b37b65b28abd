from django.conf import settings
from django.db import models

from agentseek import Thread


class Order(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="orders")
    item = models.CharField(max_length=200)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    is_refunded = models.BooleanField(default=False)
    refunded_amount = models.DecimalField(max_digits=8, decimal_places=2, null=True, blank=True)

    def __str__(self):
        return f"Order {self.pk}: {self.item}"

    def takes_a_ticket(self):
        has_open_ticket = any(ticket.is_open() for ticket in self.tickets.all())
        return not (self.is_refunded or has_open_ticket)


class Ticket(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="tickets")
    thread = models.OneToOneField(Thread, models.CASCADE, related_name="ticket")
    status = models.CharField(max_length=40, default="received")
    reply = models.TextField(blank=True)

    def __str__(self):
        return f"Ticket {self.pk}"

    def is_open(self):
        return self.status not in ("closed", "failed")
