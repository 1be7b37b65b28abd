from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from agentseek import start_run
from desk.models import Ticket


@login_required
def tickets(request):
    orders = request.user.orders.prefetch_related("tickets")
    return render(request, "desk/tickets.html", {"orders": orders})


@login_required
@require_POST
@transaction.atomic
def ask_for_refund(request, order_id):
    """The run and the ticket commit together, so the agent never starts without its ticket."""
    order = get_object_or_404(request.user.orders, pk=order_id)
    asked = {"order_id": order.pk, "reason": request.POST.get("reason", "")}
    run = start_run("support", asked, user=request.user)
    Ticket.objects.create(order=order, thread_id=run.thread_id)
    return redirect("tickets")
