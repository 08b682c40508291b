"""The replies, as the OpenAPI schema describes them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fedora_flwr.inference.online.jobs import JobStatus


class _Schema(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Activity(_Schema):
    start_s: float
    finish_s: float
    reported: Literal["started", "finished"] | None = None


class PlannedTask(_Activity):
    name: str
    on: str
    cpu_hz: float
    share: float


class PlannedTransfer(_Activity):
    data: str
    producer: str | None = Field(alias="from")
    direction: Literal["up", "down"]
    server: str


class PlannedBackhaulTransfer(_Activity):
    data: str
    producer: str | None = Field(alias="from")
    source: str
    target: str


class Plan(_Schema):
    id: str | None
    name: str = Field(description="The device")
    status: JobStatus
    revision: int
    release_s: float
    delay_s: float
    promised_delay_s: float
    deadline_s: float
    meets_deadline: bool
    energy_j: float
    energy_budget_j: float
    meets_budget: bool
    cpu_busy_until_s: float
    uplink_busy_until_s: float
    downlink_busy_until_s: float
    tasks: list[PlannedTask]
    transfers: list[PlannedTransfer]
    backhaul_transfers: list[PlannedBackhaulTransfer] = Field([], description="With a backhaul")
    monetary_cost: float = Field(0.0, description="With a priced server")


class Reply(_Schema):
    ok: bool
    ref: str | int | None = None


class ErrorReply(Reply):
    error: str


class PlanReply(Reply):
    plan: Plan


class CancelReply(Reply):
    cancelled: bool


class ChangesReply(Reply):
    broken: list[str]
    delayed: list[str]


class ReportReply(Reply):
    changed: list[Plan]
    broken: list[str]


class SiteReply(Reply):
    site: dict[str, list[dict[str, Any]] | int]


class StatusReply(Reply):
    now_s: float
    active: list[str]
    policies_loaded: int


def get_reply_model(operation: str) -> type[Reply]:
    models: dict[str, type[Reply]] = {
        "submit": PlanReply,
        "get_plan": PlanReply,
        "cancel": CancelReply,
        "report": ReportReply,
        "get_site": SiteReply,
        "reset_estimates": Reply,
        "status": StatusReply,
    }
    return models.get(operation, ChangesReply)
