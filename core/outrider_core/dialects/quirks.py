"""The libraries that need a rule of their own, most of them by the name of their instrumentation scope."""

# OpenInference names an agent after its span, but these libraries mark the whole run as an agent too.
UNNAMED_AGENT_IS_WRAPPER = frozenset({"openinference.instrumentation.openai_agents"})
# These end a streamed call's span when the stream opens, and log the whole call when it closes.
LOGS_STREAMS = frozenset({"logfire.openai", "logfire.anthropic"})
# These mark each node of a graph as an agent, and the graph as a workflow.
NODES_AS_AGENTS = frozenset({"openlit.instrumentation.langgraph"})
# The libraries under this prefix may leave a failed call's span with nothing but its name.
BARE_FAILED_CALLS = "openlit.instrumentation."
# These pass on the provider's own count, which leaves the cache or the reasoning out, with no true total to tell by.
INPUT_WITHOUT_CACHE = frozenset(
    {
        "opentelemetry.instrumentation.bedrock",
        "opentelemetry.instrumentation.botocore.bedrock-runtime",
        "openlit.instrumentation.anthropic",
        "openlit.instrumentation.bedrock",
    }
)
OUTPUT_WITHOUT_REASONING = frozenset({"openlit.instrumentation.google_ai_studio"})
# These add reasoning to the output as Gemini needs, also for a model behind LiteLLM, whose output has it already.
ALWAYS_ADDS_REASONING = frozenset({"gcp.vertex.agent"})
# These leave the agent's span OK when a failed model call ends a streamed run.
HIDES_FAILED_RUNS = frozenset({"ai", "gen_ai"})
# These end a streamed call's span when the stream is handed out, which is before its request is sent.
ENDS_BEFORE_THE_STREAM = frozenset({"openinference.instrumentation.llama_index"})
# Tools that run another agent without a span for it, and the argument that names the agent.
DELEGATING_TOOLS = {"Delegate work to coworker": "coworker", "Ask question to coworker": "coworker"}
# The method names that follow an agent's name in a span's name.
AGENT_METHODS = (".run", ".arun", "._execute_core", ".agent")
