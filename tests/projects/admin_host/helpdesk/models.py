from django.conf import settings
from django.contrib.auth.models import AbstractUser
from django.db import models


class Agent(AbstractUser):
    pass


class Ticket(models.Model):
    if settings.AGENTSEEK["DATABASE"] == "default":
        thread = models.ForeignKey("agentseek_threads.Thread", models.CASCADE)

    def __str__(self):
        return f"Ticket {self.pk}"


class Remark(models.Model):
    ticket = models.ForeignKey(Ticket, models.CASCADE)

    def __str__(self):
        return f"Remark {self.pk}"


class Hold(models.Model):
    ticket = models.ForeignKey(Ticket, models.PROTECT)

    def __str__(self):
        return f"Hold {self.pk}"
