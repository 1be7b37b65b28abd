from django.conf import settings
from django.db.models.signals import post_delete, pre_delete
from django.dispatch import receiver

from agentseek import delete_thread, erase_user, run_ended, run_paused
from desk.models import Ticket


@receiver([run_paused, run_ended])
def update_ticket(run, **kwargs):
    ticket = Ticket.objects.filter(thread_id=run.thread_id)
    if run.status == "success":
        state = run.thread.values
        ticket.update(status=state["status"], reply=state.get("reply", ""))
    else:
        ticket.update(status="failed")


@receiver(post_delete, sender=Ticket)
def withdraw_question(instance, **kwargs):
    """Otherwise staff would still be asked about a ticket, or an order, that is gone."""
    delete_thread(instance.thread_id)


@receiver(pre_delete, sender=settings.AUTH_USER_MODEL)
def forget(instance, **kwargs):
    erase_user(instance)
