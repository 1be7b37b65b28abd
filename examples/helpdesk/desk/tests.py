from datetime import timedelta

from django.contrib.auth.models import User
from django.test import TestCase
from httpx import HTTPStatusError

from agentseek import resume_run, testing
from desk import bank
from desk.models import Ticket
from desk.views import open_ticket

APPROVE = {"decisions": [{"type": "approve"}]}


class RefundTests(TestCase):
    def setUp(self):
        bank.transfers.clear()
        self.customer = User.objects.create_user("customer")
        self.order = self.customer.orders.create(item="Teapot", price="24.00")
        open_ticket(self.customer, self.order.pk, "The spout leaks")
        testing.run_queued()
        self.thread_id = Ticket.objects.get().thread_id

    def test_nothing_is_paid_before_staff_answer(self):
        self.assertEqual(Ticket.objects.get().status, "waiting for staff")
        self.assertEqual(bank.transfers, {})

    def test_an_approved_refund_is_paid_once_despite_a_crash(self):
        resume_run(self.thread_id, APPROVE)

        with testing.crash_once("refund"):
            [run] = testing.run_queued()

        self.assertEqual((run.status, run.attempt), ("success", 2))
        self.assertEqual(list(bank.transfers.values()), [(self.order.pk, "24.00")])
        self.assertEqual(Ticket.objects.get().status, "waiting for the bank")

    def test_a_request_lapses_after_a_day(self):
        with testing.moving_clock() as clock:
            clock.advance(timedelta(days=1))

        self.assertEqual(Ticket.objects.get().reply, "Nobody answered. Please ask again.")
        self.assertEqual(bank.transfers, {})

    def test_a_payment_is_followed_up_three_days_later(self):
        resume_run(self.thread_id, APPROVE)
        testing.send_event(self.thread_id, "paid", {"ticket": 1})

        with testing.moving_clock() as clock:
            clock.advance(timedelta(days=2))
            self.assertEqual(Ticket.objects.get().reply, "We have refunded 24.00.")
            clock.advance(timedelta(days=1))
            self.assertIn("three days ago", Ticket.objects.get().reply)

    def test_a_customer_cannot_pass_for_the_bank(self):
        resume_run(self.thread_id, APPROVE)
        client, forged = testing.client(self.customer), {"name": "paid", "data": {}}

        with self.assertRaisesMessage(HTTPStatusError, "Only the bank"):
            client.http.post(f"/threads/{self.thread_id}/events", json=forged)
        with testing.moving_clock() as clock:
            clock.advance(timedelta(days=3))

        self.assertIn("The bank has not confirmed", Ticket.objects.get().reply)

    def test_a_customer_can_read_the_question_and_cannot_answer_it(self):
        client, thread_id = testing.client(self.customer), str(self.thread_id)

        self.assertEqual(client.threads.get(thread_id)["status"], "interrupted")
        with self.assertRaises(HTTPStatusError) as refusal:
            client.runs.wait(thread_id, "support", command={"resume": APPROVE})
        self.assertEqual(refusal.exception.response.status_code, 403)
