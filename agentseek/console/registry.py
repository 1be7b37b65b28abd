"""Every page, in the order of the stand-alone server's menu."""

from django.db.models import Model

from agentseek.console.approvals.page import Approvals, ApprovalsAdmin
from agentseek.console.assistants.page import AssistantAdmin
from agentseek.console.overview import Overview, OverviewAdmin
from agentseek.console.playground.page import Playground, PlaygroundAdmin
from agentseek.console.runs.crons import CronAdmin
from agentseek.console.runs.deliveries import DeliveryAdmin
from agentseek.console.runs.feedback import FeedbackAdmin
from agentseek.console.runs.page import RunAdmin
from agentseek.console.runs.workers import WorkerAdmin
from agentseek.console.shared.pages import Page
from agentseek.console.store import ItemAdmin
from agentseek.console.threads.checkpoints import CheckpointAdmin, WriteAdmin
from agentseek.console.threads.page import ThreadAdmin
from agentseek.console.usage.api_keys import ApiKeyAdmin
from agentseek.console.usage.page import UsageAdmin, UsagePage
from agentseek.console.usage.tenants import TenantAdmin
from agentseek.console.waits import WaitAdmin
from agentseek.store.models import Item
from assistants.models import Assistant
from checkpoints.models import Checkpoint, Write
from runs.api_keys.models import ApiKey
from runs.crons.models import Cron
from runs.feedback.models import Feedback
from runs.limits.models import Tenant
from runs.models import Run, Worker
from runs.waits.models import Wait
from runs.webhooks.models import Delivery
from threads.models import Thread

PAGES: dict[type[Model], type[Page]] = {
    Overview: OverviewAdmin,
    Playground: PlaygroundAdmin,
    Approvals: ApprovalsAdmin,
    Wait: WaitAdmin,
    Thread: ThreadAdmin,
    Run: RunAdmin,
    Feedback: FeedbackAdmin,
    UsagePage: UsageAdmin,
    Tenant: TenantAdmin,
    ApiKey: ApiKeyAdmin,
    Assistant: AssistantAdmin,
    Cron: CronAdmin,
    Item: ItemAdmin,
    Delivery: DeliveryAdmin,
    Worker: WorkerAdmin,
    Checkpoint: CheckpointAdmin,
    Write: WriteAdmin,
}
