import threading

from django.contrib.auth.base_user import AbstractBaseUser
from django.db import models
from django.dispatch import receiver

from agentseek import Thread, run_ended, run_paused


class Member(AbstractBaseUser):
    email = models.EmailField(primary_key=True)

    USERNAME_FIELD = "email"


class Note(models.Model):
    text = models.TextField()
    thread = models.ForeignKey(Thread, models.PROTECT, null=True)

    def __str__(self):
        return self.text


@receiver(run_ended)
def misbehave(run, **_):
    if run.metadata.get("blocks_the_receiver"):
        Note.objects.create(text=f"blocked by {run.pk}")
        while not Note.objects.filter(text="release").exists():
            threading.Event().wait(0.05)
    raise RuntimeError("This receiver fails, and the next must still be called.")


@receiver([run_ended, run_paused])
def record(run, signal, **_):
    what = "paused" if signal is run_paused else run.status
    Note.objects.create(text=f"{what} {run.pk}")
