"""The span attributes that more than one module writes or reads."""

from typing import TypeAlias

from opentelemetry.util.types import AttributeValue

Attributes: TypeAlias = dict[str, AttributeValue]

# The name of the SDK's instrumentation scope.
SCOPE = "outrider"

OPERATION = "gen_ai.operation.name"
AGENT_NAME = "gen_ai.agent.name"
USER_ID = "user.id"
SESSION_ID = "session.id"
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
ERROR_TYPE = "error.type"
OPENINFERENCE_KIND = "openinference.span.kind"

STEP_KIND = "outrider.step.kind"
INPUT = "outrider.input"
OUTPUT = "outrider.output"
GRAPH = "outrider.graph"
GRADE_BANDS = "outrider.grade.bands"
STOPPED = "outrider.stopped"

# Makes a message of a model call's span, so that the sidecar neither counts nor charges it.
NOT_SENT: Attributes = {STEP_KIND: "message", OUTPUT: "Model call not sent"}
NOT_SENT_FOR_A_STOP: Attributes = {**NOT_SENT, STOPPED: True}


def present(attributes: dict[str, AttributeValue | None]) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}


def bands_attribute(bands: tuple[int, int] | None) -> Attributes:
    return {GRADE_BANDS: ",".join(map(str, bands))} if bands else {}
