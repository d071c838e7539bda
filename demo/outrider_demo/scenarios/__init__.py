"""The agents of a made-up bicycle shop. They are ordinary programs on the SDK; only their model is scripted."""

from outrider_demo.scenarios import hand_over, knowledge, runaway, several_agents, tool_use

SCENARIOS = {
    scenario.name: scenario
    for module in (knowledge, tool_use, several_agents, hand_over, runaway)
    for scenario in module.SCENARIOS
}
