from logged import TASK, get_order, refund
from smolagents import OpenAIServerModel, ToolCallingAgent, tool

ToolCallingAgent(tools=[tool(get_order), tool(refund)], model=OpenAIServerModel("gpt-4o")).run(TASK)
