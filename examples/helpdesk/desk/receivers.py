from django.conf import settings
from django.db.models.signals import pre_delete
from django.dispatch import receiver

from agentseek import erase_user, run_ended, run_paused
from desk.models import Ticket


@receiver(run_paused)
def mark_waiting(run, **kwargs):
    Ticket.objects.filter(thread=run.thread).update(status="waiting for staff")


@receiver(run_ended)
def close(run, **kwargs):
    ticket = Ticket.objects.filter(thread=run.thread)
    if run.status == "success":
        ticket.update(status="closed", reply=run.thread.values["reply"])
    else:
        ticket.update(status="failed")


@receiver(pre_delete, sender=settings.AUTH_USER_MODEL)
def forget(instance, **kwargs):
    erase_user(instance)
