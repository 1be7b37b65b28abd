from django.contrib.auth.decorators import login_required
from django.db import router, transaction
from django.shortcuts import get_object_or_404, redirect, render

from agentseek import Run, start_run
from desk.forms import RefundForm
from desk.models import Ticket


@login_required
def tickets(request):
    orders = request.user.orders.order_by("pk").prefetch_related("tickets")
    return render(request, "desk/tickets.html", {"orders": orders})


@login_required
def ask_for_refund(request, order_id):
    order = get_object_or_404(request.user.orders, pk=order_id)
    form = RefundForm(request.POST if request.method == "POST" else None)
    if not form.is_valid():
        return render(request, "desk/refund.html", {"order": order, "form": form})
    open_ticket(request.user, order.pk, form.cleaned_data["reason"])
    return redirect("tickets")


def open_ticket(customer, order_id, reason):
    # The run and the ticket commit together, so the agent never starts without its ticket. If
    # runs have a database of their own, the ticket commits first.
    with transaction.atomic(router.db_for_write(Run)), transaction.atomic():
        # The second request of a double click waits for this lock, and then finds the ticket.
        order = get_object_or_404(customer.orders.select_for_update(), pk=order_id)
        if order.takes_a_ticket():
            run = start_run("support", {"order_id": order.pk, "reason": reason}, user=customer)
            Ticket.objects.create(order=order, thread_id=run.thread_id)
