"""A help desk that looks up the shop's policies, and has a model answer from them."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from openai import OpenAI

MODEL = "gpt-4o-mini"
TOP_K = 2
INSTRUCTIONS = "You answer the customers of a garden shop. Be brief, and use only the policies below."

client = OpenAI()
policies = Path(__file__).with_name("policies.txt").read_text().strip().split("\n\n")


def embed(texts: list[str], headers: dict[str, str]) -> list[list[float]]:
    reply = client.embeddings.create(model="text-embedding-3-small", input=texts, extra_headers=headers)
    return [item.embedding for item in reply.data]


def complete(system: str, question: str, headers: dict[str, str], model: str = MODEL) -> str:
    reply = client.chat.completions.create(
        model=model,
        messages=[{"role": "system", "content": system}, {"role": "user", "content": question}],
        extra_headers=headers,
    )
    [choice] = reply.choices
    if choice.finish_reason != "stop" or not choice.message.content:
        raise RuntimeError("the model did not finish")
    return choice.message.content


class Helpdesk:
    def __init__(self) -> None:
        self.index = list(zip(policies, embed(policies, {}), strict=True))

    def answer(self, question: str, headers: dict[str, str] | None = None) -> str:
        headers = headers or {}
        topic = complete("Name the topic of this question in one word.", question, headers)
        [wanted] = embed([question], headers)
        ranked = sorted(self.index, key=lambda it: -sum(a * b for a, b in zip(it[1], wanted, strict=True)))
        found = "\n".join(policy for policy, _ in ranked[:TOP_K])
        return complete(f"{INSTRUCTIONS}\nTopic: {topic}\n{found}", question, headers)


def serve(port: int) -> None:
    """Answers the body of each POST. Its first line of output is the port."""
    helpdesk = Helpdesk()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            answer = helpdesk.answer(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer.encode())

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
