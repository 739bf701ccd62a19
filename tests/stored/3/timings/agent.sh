api() { path=$1; shift; curl -sSf "$OPENAI_BASE_URL/$path" -H "authorization: Bearer $OPENAI_API_KEY" "$@"; }
chat() { echo '{"model":"gpt-4o","max_tokens":50,"messages":[{"role":"system","content":"'"$(cat prompt.txt)"'"},'"$1"']}'; }
user() { echo '{"role":"user","content":"'"$1"'"}'; }
text() { grep -o '"content": *"[^"]*"' | cut -d'"' -f4; }
exec > got.txt

ask() { api chat/completions -H "x-stainless-timeout: 60" -H "x-session: garden" --json "$(chat "$1")" | text; }
# The name was random while this was recorded, so it is stored as text that varies.
first=$(user "My name is ttiowmxgu and I wait for order A1.")
ask "$first"
ask "$first"',{"role":"assistant","content":"It is on its way."},'"$(user "When will it come?")"
api responses --json '{"model":"gpt-4o","input":"Where is B2?"}' > reply.json
api responses --json '{"model":"gpt-4o","input":"And C3?","previous_response_id":"'"$(grep -o 'resp_[^"]*' reply.json | head -1)"'"}' > /dev/null
