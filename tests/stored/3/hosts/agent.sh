api() { path=$1; shift; curl -sSf "$OPENAI_BASE_URL/$path" -H "authorization: Bearer $OPENAI_API_KEY" "$@"; }
chat() { echo '{"model":"gpt-4o","max_tokens":50,"messages":[{"role":"system","content":"'"$(cat prompt.txt)"'"},'"$1"']}'; }
user() { echo '{"role":"user","content":"'"$1"'"}'; }
text() { grep -o '"content": *"[^"]*"' | cut -d'"' -f4; }
exec > got.txt

curl -sSf "http://search.test/find?q=tides" -H "x-api-key: ${SEARCH_API_KEY:?}" | tr -d ' '
curl -sS -w '%{http_code}\n' http://search.test/gone
api chat/completions --json "$(chat "$(user "When is high tide?")")" | text
