"""An agent with next to no cost of its own. Usage: agent.py CALLS together|apart|template|cases

It makes its calls in one conversation, or each in its own: under a system prompt, in one message
with a template, or in a case of its own. EDIT is added to the prompt. It prints how many bytes it sent.
"""

import http.client
import json
import os
import sys
import urllib.parse

import traffic

TOOLS = [{"type": "function", "function": {"name": "read_file", "parameters": {"type": "object"}}}]


def main(calls: int, shape: str) -> None:
    url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(url.netloc)
    prompt, sent = traffic.prose(4000) + os.environ.get("EDIT", ""), 0
    messages: list[object] = []
    for call in range(calls):
        if not (shape == "together" and messages):
            task = f"Review part {call}. {traffic.prose(200, call)}"
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": task}]
            if shape == "template":
                messages = [{"role": "user", "content": f"{prompt} {task}"}]
        body = traffic.compact({"model": "gpt-4o", "tools": TOOLS, "messages": messages}).encode()
        headers = {"x-spendgate-case": f"part-{call}"} if shape == "cases" else {}
        connection.request("POST", f"{url.path}/chat/completions", body, headers)
        message = json.load(connection.getresponse())["choices"][0]["message"]
        if shape == "together":
            result = {"tool_call_id": message["tool_calls"][0]["id"], "content": traffic.source(2000, call)}
            messages += [message, {"role": "tool", **result}]
        sent += len(body)
    print(sent)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
