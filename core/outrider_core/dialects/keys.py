"""Which attributes hold which fact, one table per convention. Where a span has several, the first listed wins.
After those come the values that mark a span's kind.

`metadata.x` also finds the key `x` inside a JSON attribute named `metadata`. `llm.*.x` stands for any provider.
"""

from outrider_core.step import Kind

_Table = dict[str, tuple[str, ...]]


def _under(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names)


_USAGE = "gen_ai.usage."
_ASSOCIATION = "traceloop.association.properties."
_OBSERVATION = "langfuse.observation."

OUTRIDER: _Table = {
    "stopped": ("outrider.stopped",),
    "grade_bands": ("outrider.grade.bands",),
    "input": ("outrider.input",),
    "output": ("outrider.output",),
    "graph": ("outrider.graph",),
    "next_node": ("outrider.node.edge",),
    "timed_out": ("outrider.wait.timed_out",),
}

# Ahead of the general conventions, which a sub-agent fills with values of its own or of its caller.
FRAMEWORKS: _Table = {
    "owner": (_ASSOCIATION + "lc_agent_name", "metadata.lc_agent_name", _OBSERVATION + "metadata.lc_agent_name"),
    "graph_node": (
        _ASSOCIATION + "langgraph_node",
        "metadata.langgraph_node",
        _OBSERVATION + "metadata.langgraph_node",
    ),
    "session_id": ("session.id", _ASSOCIATION + "session_id", "pydantic_ai.root_conversation_id"),
}

GEN_AI: _Table = {
    "agent": ("gen_ai.agent.name",),
    "agent_version": ("gen_ai.agent.version",),
    "handoff_from": ("gen_ai.agent.source",),
    "workflow": ("gen_ai.workflow.name",),
    "tool": ("gen_ai.tool.name",),
    "tool_call_id": ("gen_ai.tool.call.id",),
    "tool_status": ("gen_ai.tool.status",),
    "tool_arguments": ("gen_ai.tool.call.arguments",),
    "tool_result": ("gen_ai.tool.call.result",),
    "provider": ("gen_ai.provider.name", "gen_ai.system"),
    "server": ("server.address",),
    "request_model": ("gen_ai.request.model",),
    "response_model": ("gen_ai.response.model",),
    "response_id": ("gen_ai.response.id",),
    "service_tier": (
        "openai.response.service_tier",
        "gen_ai.openai.response.service_tier",
        "anthropic.response.service_tier",
    ),
    "session_id": ("gen_ai.conversation.id",),
    "user_id": ("user.id", "enduser.id", "gen_ai.user.id"),
    "error_type": ("error.type",),
    "first_chunk": ("gen_ai.response.time_to_first_chunk", "gen_ai.client.operation.time_to_first_chunk"),
    "input_tokens": _under(_USAGE, "input_tokens", "prompt_tokens"),
    "output_tokens": _under(_USAGE, "output_tokens", "completion_tokens"),
    "total_tokens": (_USAGE + "total_tokens",),
    "cache_read_tokens": _under(
        _USAGE,
        "cache_read.input_tokens",
        "cache_read_input_tokens",
        "cache_read_tokens",
        "details.cache_read_input_tokens",
        "details.cache_read_tokens",
        "input_tokens.cached",
        "cached_tokens",
    ),
    "cache_write_tokens": _under(
        _USAGE,
        "cache_write.input_tokens",
        "cache_creation.input_tokens",
        "cache_write_input_tokens",
        "cache_creation_input_tokens",
        "cache_write_tokens",
        "details.cache_creation_input_tokens",
        "details.cache_write_tokens",
    ),
    "cache_write_1h_tokens": (
        "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
        *_under(
            _USAGE,
            "cache_write_1h.input_tokens",
            "cache_write_1h_tokens",
            "cache_creation.ephemeral_1h_input_tokens",
            "details.cache_write_1h_tokens",
            "details.ephemeral_1h_input_tokens",
        ),
    ),
    "reasoning_tokens": _under(
        _USAGE,
        "reasoning.output_tokens",
        "reasoning_tokens",
        "thoughts_tokens",
        "details.reasoning_tokens",
        "details.thoughts_tokens",
        "experimental.reasoning_tokens",
    ),
    "input_audio_tokens": (_USAGE + "details.input_audio_tokens",),
    "output_audio_tokens": (_USAGE + "details.output_audio_tokens",),
    "instructions": ("gen_ai.system_instructions",),
    "input": ("gen_ai.input.messages", "gen_ai.prompt"),
    "output": ("final_result", "gen_ai.output.messages", "gen_ai.completion"),
    "query": ("gen_ai.retrieval.query.text", "db.query.text"),
    "documents": ("gen_ai.retrieval.documents",),
}

OPENINFERENCE: _Table = {
    "agent": ("agent.name",),
    "agent_node": ("graph.node.id",),
    "tool": ("tool.name",),
    "tool_call_id": ("tool.id",),
    "provider": ("llm.provider", "llm.system"),
    "request_model": ("metadata.ls_model_name",),
    "response_model": ("llm.model_name", "embedding.model_name", "reranker.model_name"),
    "session_id": ("metadata.session_id", "metadata.thread_id"),
    "user_id": ("metadata.user_id",),
    "input_tokens": ("llm.token_count.prompt",),
    "output_tokens": ("llm.token_count.completion",),
    "total_tokens": ("llm.token_count.total",),
    "cache_read_tokens": ("llm.token_count.prompt_details.cache_read",),
    "cache_write_tokens": ("llm.token_count.prompt_details.cache_write",),
    "reasoning_tokens": ("llm.token_count.completion_details.reasoning",),
    "input_audio_tokens": ("llm.token_count.prompt_details.audio",),
    "output_audio_tokens": ("llm.token_count.completion_details.audio",),
    "tool_arguments": ("input.value",),
    "tool_result": ("output.value",),
    "messages_in": ("llm.input_messages",),
    "messages_out": ("llm.output_messages",),
    "input": ("input.value",),
    "output": ("output.value",),
    "query": ("input.value",),
    "documents": ("retrieval.documents",),
}

OPENLLMETRY: _Table = {
    "entity": ("traceloop.entity.name",),
    "server": ("gen_ai.openai.api_base",),
    "tool_status": ("gen_ai.task.status",),
    "session_id": (_ASSOCIATION + "thread_id",),
    "user_id": (_ASSOCIATION + "user_id",),
    "total_tokens": ("llm.usage.total_tokens",),
    "reasoning_tokens": ("llm.usage.reasoning_tokens",),
    "tool_arguments": ("traceloop.entity.input",),
    "tool_result": ("traceloop.entity.output",),
    "input": ("traceloop.entity.input",),
    "output": ("traceloop.entity.output",),
}

VERCEL: _Table = {
    "agent": ("ai.telemetry.functionId",),
    "tool": ("ai.toolCall.name",),
    "tool_call_id": ("ai.toolCall.id",),
    "tool_arguments": ("ai.toolCall.args",),
    "tool_result": ("ai.toolCall.result",),
    "provider": ("ai.model.provider",),
    "request_model": ("ai.model.id",),
    "response_model": ("ai.response.model",),
    "response_id": ("ai.response.id",),
    "session_id": ("ai.telemetry.metadata.sessionId", "ai.settings.context.sessionId"),
    "user_id": ("ai.telemetry.metadata.userId", "ai.settings.context.userId"),
    "first_chunk": ("ai.response.msToFirstChunk",),
    "input_tokens": _under("ai.usage.", "inputTokens", "promptTokens", "tokens"),
    "output_tokens": _under("ai.usage.", "outputTokens", "completionTokens"),
    "total_tokens": ("ai.usage.totalTokens",),
    "uncached_input_tokens": ("ai.usage.inputTokenDetails.noCacheTokens",),
    "cache_read_tokens": _under("ai.usage.", "inputTokenDetails.cacheReadTokens", "cachedInputTokens"),
    "cache_write_tokens": ("ai.usage.inputTokenDetails.cacheWriteTokens",),
    "reasoning_tokens": _under("ai.usage.", "outputTokenDetails.reasoningTokens", "reasoningTokens"),
    "input": ("ai.prompt.messages", "ai.prompt"),
    "output": _under("ai.response.", "text", "object", "toolCalls"),
}

GOOGLE_ADK: _Table = {
    "session_id": ("gcp.vertex.agent.session_id",),
    "tool_arguments": ("gcp.vertex.agent.tool_call_args",),
    "tool_result": ("gcp.vertex.agent.tool_response",),
    "input": ("gcp.vertex.agent.llm_request",),
    "output": ("gcp.vertex.agent.llm_response",),
}

LITELLM: _Table = {
    "response_model": ("llm.*.model", "llm.*.modelVersion"),
    "response_id": ("llm.*.id",),
    "service_tier": ("llm.*.service_tier",),
    "usage_object": ("metadata.usage_object", "llm.*.usage", "llm.*.usageMetadata"),
    "user_id": ("llm.user", "gen_ai.request.user"),
    "input": ("llm.*.messages",),
    "output": ("llm.*.choices",),
}

LANGFUSE: _Table = {
    "tool_call_id": (_OBSERVATION + "metadata.tool_call_id",),
    "tool_status": (_OBSERVATION + "level",),
    "response_model": (_OBSERVATION + "model.name",),
    "session_id": ("langfuse.session.id",),
    "user_id": ("langfuse.user.id",),
    "usage_object": (_OBSERVATION + "usage_details",),
    **dict.fromkeys(("input", "tool_arguments"), (_OBSERVATION + "input",)),
    **dict.fromkeys(("output", "tool_result"), (_OBSERVATION + "output",)),
}

MLFLOW: _Table = {
    "provider": ("mlflow.llm.provider",),
    "response_model": ("mlflow.llm.model",),
    "usage_object": ("mlflow.chat.tokenUsage",),
    **dict.fromkeys(("input", "tool_arguments"), ("mlflow.spanInputs",)),
    **dict.fromkeys(("output", "tool_result"), ("mlflow.spanOutputs",)),
}

LOGFIRE: _Table = {
    "log_level": ("logfire.level_num",),
    "usage_object": (_USAGE + "raw",),
}

# Bare words that other software uses too. They count only on the spans of SPAN_NAMES and the user's own `span_names`.
PLAIN: _Table = {
    "agent": ("agent_id", "agent_name"),
    "session_id": ("session_id",),
    "user_id": ("user_id",),
    "tool": ("tool",),
    "tool_arguments": ("args",),
    "tool_result": ("result",),
    "request_model": ("model",),
    "input_tokens": ("input_tokens",),
    "output_tokens": ("output_tokens", "tokens"),
    "output": ("reasoning",),
}

_PRODUCERS = (OPENINFERENCE, OPENLLMETRY, VERCEL, GOOGLE_ADK, LITELLM, LANGFUSE, MLFLOW, LOGFIRE)
KEYS: _Table = {}
for _table in (OUTRIDER, FRAMEWORKS, GEN_AI, *_PRODUCERS):
    for _fact, _keys in _table.items():
        KEYS[_fact] = KEYS.get(_fact, ()) + _keys


# What people wrote and read, as opposed to what the metrics need.
CONTENT_FACTS = (
    "input",
    "output",
    "messages_in",
    "messages_out",
    "instructions",
    "tool_arguments",
    "tool_result",
    "query",
    "documents",
    "graph",
    "next_node",
    "timed_out",
)


def _kinds(**values_by_kind: str) -> dict[str, Kind]:
    return {value: Kind[kind] for kind, values in values_by_kind.items() for value in values.split()}


OPERATION = "gen_ai.operation.name"
OPENINFERENCE_KIND = "openinference.span.kind"
_LANGFUSE_TYPE = _OBSERVATION + "type"
_MLFLOW_TYPE = "mlflow.spanType"

# The attributes that say what a span is, with their values in lower case.
MARKERS: dict[str, dict[str, Kind]] = {
    "outrider.step.kind": _kinds(NODE="node", THOUGHT="thought", MESSAGE="message", WAIT="wait"),
    OPERATION: _kinds(
        AGENT="invoke_agent",
        WORKFLOW="invoke_workflow",
        MODEL="chat generate_content text_completion embeddings chat.completions chat.streaming_completions",
        TOOL="execute_tool",
        RETRIEVAL="retrieval retrieve",
        THOUGHT="plan",
        NODE="execute_task agent_step execute_event_loop_cycle fetch_response",
        ORDINARY="create_agent",
    ),
    OPENINFERENCE_KIND: _kinds(
        AGENT="agent",
        MODEL="llm embedding",
        TOOL="tool",
        RETRIEVAL="retriever",
        NODE="chain guardrail evaluator prompt reranker",
    ),
    "traceloop.span.kind": _kinds(AGENT="agent", WORKFLOW="workflow", TOOL="tool", NODE="task"),
    "ai.operationId": _kinds(
        AGENT="ai.generatetext ai.streamtext ai.generateobject ai.streamobject",
        MODEL="ai.generatetext.dogenerate ai.streamtext.dostream ai.generateobject.dogenerate "
        "ai.streamobject.dostream ai.embed.doembed ai.embedmany.doembed",
        TOOL="ai.toolcall",
        NODE="ai.embed ai.embedmany",
    ),
    "llm.request.type": _kinds(MODEL="chat completion embedding"),
    _LANGFUSE_TYPE: _kinds(
        AGENT="agent",
        MODEL="generation embedding",
        TOOL="tool",
        RETRIEVAL="retriever",
        NODE="chain guardrail evaluator",
    ),
    _MLFLOW_TYPE: _kinds(
        AGENT="agent",
        WORKFLOW="workflow",
        MODEL="chat_model llm embedding",
        TOOL="tool",
        RETRIEVAL="retriever",
        NODE="chain task parser reranker guardrail evaluator",
    ),
}
# Under these markers, an agent that no attribute names is named by its span.
NAMED_BY_SPAN = frozenset({OPENINFERENCE_KIND, _LANGFUSE_TYPE, _MLFLOW_TYPE})

SPAN_NAMES: dict[str, Kind] = {
    "agent.run": Kind.AGENT,
    "agent.thought": Kind.THOUGHT,
    "tool.call": Kind.TOOL,
    "agent.response": Kind.MODEL,
    "agent run": Kind.AGENT,
    "raw_gen_ai_request": Kind.MODEL,
}

# Inside a provider's own usage object, whether JSON or a Python repr.
USAGE_OBJECT: _Table = {
    "input_tokens": ("prompt_tokens", "promptTokenCount", "input_tokens", "inputTokens", "input"),
    "output_tokens": ("completion_tokens", "candidatesTokenCount", "output_tokens", "outputTokens", "output"),
    "total_tokens": ("total_tokens", "totalTokenCount", "totalTokens", "total"),
    "cache_read_tokens": (
        "cache_read_input_tokens",
        "cacheReadInputTokens",
        "cached_tokens",
        "cachedContentTokenCount",
        "input_cache_read",
        "input_cached_tokens",
    ),
    "cache_write_tokens": (
        "cache_creation_input_tokens",
        "cacheWriteInputTokens",
        "cache_write_tokens",
        "input_cache_creation",
    ),
    "cache_write_1h_tokens": (
        "ephemeral_1h_input_tokens",
        "input_ephemeral_1h_input_tokens",
        "input_cache_creation_1h",
        "cache_creation_input_tokens_above_1hr",
    ),
    "cache_write_5m_tokens": (
        "ephemeral_5m_input_tokens",
        "input_ephemeral_5m_input_tokens",
        "input_cache_creation_5m",
    ),
    "reasoning_tokens": ("reasoning_tokens", "thoughtsTokenCount", "output_reasoning", "output_reasoning_tokens"),
}

SUMMARY_SPAN = "outrider.summary"
