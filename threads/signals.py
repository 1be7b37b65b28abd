from django.dispatch import Signal

# Sent with `original` and `copy`, inside the transaction that makes the copy.
thread_copied = Signal()
