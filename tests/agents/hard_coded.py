"""Asks one question at a provider's own address, and writes the answer or the error to a file."""

import json
import os
import sys
from pathlib import Path

assert os.environ["HTTPS_PROXY"].startswith("http://127.0.0.1:")
PROMPT = Path("prompt.txt").read_text()
MESSAGES = [{"role": "user", "content": PROMPT}]
STREAMS = Path("stream").exists()
KEY = "key-in-the-code"
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


def openai():
    from openai import OpenAI

    client = OpenAI(base_url="https://api.openai.com/v1", api_key=KEY)
    return client.chat.completions.create(model="gpt-4o", messages=MESSAGES).choices[0].message.content


def anthropic():
    from anthropic import Anthropic

    client = Anthropic(base_url="https://api.anthropic.com", api_key=KEY)
    return client.messages.create(model="claude-sonnet-4-5", max_tokens=99, messages=MESSAGES).content[0].text


def litellm():
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    from litellm import completion

    reply = completion("claude-sonnet-4-5", MESSAGES, api_base="https://api.anthropic.com", api_key=KEY)
    return reply.choices[0].message.content


def vertex_by_variable(**options):
    from google import genai
    from google.oauth2.credentials import Credentials

    os.environ.update(GOOGLE_CLOUD_PROJECT="shop", GOOGLE_CLOUD_LOCATION="europe-west4")
    client = genai.Client(vertexai=True, credentials=Credentials(KEY), **options)
    return client.models.generate_content(model="gemini-2.5-flash", contents=PROMPT).text


def vertex():
    address = {"base_url": "https://europe-west4-aiplatform.googleapis.com/"}
    return vertex_by_variable(project="shop", location="europe-west4", http_options=address)


def bedrock(**options):
    import boto3
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": 1}, signature_version="v4")
    return boto3.client("bedrock-runtime", "us-east-1", config=config, **options)


def converse():
    client = bedrock(endpoint_url="https://bedrock-runtime.us-east-1.amazonaws.com")
    request = {"modelId": CLAUDE, "messages": [{"role": "user", "content": [{"text": PROMPT}]}]}
    if not STREAMS:
        return client.converse(**request)["output"]["message"]["content"][0]["text"]
    deltas = [event.get("contentBlockDelta") for event in client.converse_stream(**request)["stream"]]
    return "".join(it["delta"]["text"] for it in deltas if it)


def invoke():
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99, "messages": MESSAGES})
    if not STREAMS:
        return json.load(bedrock().invoke_model(modelId=CLAUDE, body=body)["body"])["content"][0]["text"]
    stream = bedrock().invoke_model_with_response_stream(modelId=CLAUDE, body=body)["body"]
    return "".join(json.loads(it["chunk"]["bytes"]).get("delta", {}).get("text", "") for it in stream)


try:
    Path("answer.txt").write_text(globals()[sys.argv[1]]())
except Exception as error:
    Path("answer.txt").write_text(f"{type(error).__name__}: {error}")
    raise
