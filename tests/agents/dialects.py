"""Looks up an order and answers, through Ollama or Gemini's Interactions. `task.json` has the settings."""

import json
import sys
from pathlib import Path

task = json.loads(Path("task.json").read_text())
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOL = {"name": "get_order", "description": "Finds an order.", "parameters": PARAMETERS}
QUESTION, RESULT = "Where is order A1?", "It has been shipped."


def ollama():
    from ollama import chat

    messages = [{"role": "system", "content": task["system"]}, {"role": "user", "content": QUESTION}]
    while True:
        tools, options = [{"type": "function", "function": TOOL}], {"stop": task["stop"]}
        reply = chat(task["model"], messages, tools=tools, stream=task["stream"], options=options)
        pieces = [piece.message for piece in (reply if task["stream"] else [reply])]
        text = "".join(piece.content or "" for piece in pieces)
        calls = [call for piece in pieces for call in piece.tool_calls or []]
        if not calls:
            return text
        messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        messages.extend(
            {"role": "tool", "tool_name": call.function.name, "content": RESULT} for call in calls
        )


def read_stream(events):
    interaction, text, calls = None, "", []
    for event in events:
        if event.event_type == "interaction.created":
            interaction = event.interaction.id
        elif event.event_type == "step.start" and event.step.type == "function_call":
            calls.append(event.step)
        elif event.event_type == "step.delta" and event.delta.type == "text":
            text += event.delta.text
        elif event.event_type == "error":
            raise RuntimeError(event.error.message)
    return interaction, text, calls


def interactions():
    from google import genai

    client, turn = genai.Client(), {"input": QUESTION}
    while True:
        reply = client.interactions.create(
            model=task["model"],
            system_instruction=task["system"],
            tools=[{"type": "function", **TOOL}],
            generation_config={"stop_sequences": task["stop"]},
            stream=task["stream"],
            **turn,
        )
        if task["stream"]:
            interaction, text, calls = read_stream(reply)
        else:
            interaction, text = reply.id, reply.output_text
            calls = [step for step in reply.steps if step.type == "function_call"]
        if not calls:
            return text
        results = [
            {"type": "function_result", "call_id": it.id, "name": it.name, "result": RESULT} for it in calls
        ]
        turn = {"input": results, "previous_interaction_id": interaction}


try:
    Path("answer.txt").write_text({"ollama": ollama, "interactions": interactions}[sys.argv[1]]())
except Exception as error:
    Path("answer.txt").write_text(f"{type(error).__name__} {getattr(error, 'status_code', '')}")
    raise
