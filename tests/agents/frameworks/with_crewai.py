from crewai import Agent, Crew, Task
from crewai.tools import tool
from logged import TASK, get_order, refund

tools = [tool(get_order), tool(refund)]
clerk = Agent(
    role="Clerk", goal="Settle refunds", backstory="You work for a shop.", tools=tools, llm="gpt-4o"
)
task = Task(description=TASK, expected_output="What was done", agent=clerk)
print(Crew(agents=[clerk], tasks=[task]).kickoff())
