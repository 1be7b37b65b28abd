from django.contrib.auth.models import User
from django.core.management.base import BaseCommand


class Command(BaseCommand):
    help = "Add the users `customer` and `staff`, with the password `demo`, and two orders."

    def handle(self, *args, **options):
        if not User.objects.filter(username="staff").exists():
            User.objects.create_superuser("staff", password="demo")
            customer = User.objects.create_user("customer", password="demo")
            customer.orders.create(item="Teapot", price="24.00")
            customer.orders.create(item="Kettle", price="39.50")
        self.stdout.write("Sign in as `customer` or `staff`, with the password `demo`.")
