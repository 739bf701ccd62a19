api() { path=$1; shift; curl -sSf "$OPENAI_BASE_URL/$path" -H "authorization: Bearer $OPENAI_API_KEY" "$@"; }
chat() { echo '{"model":"gpt-4o","max_tokens":50,"messages":[{"role":"system","content":"'"$(cat prompt.txt)"'"},'"$1"']}'; }
user() { echo '{"role":"user","content":"'"$1"'"}'; }
text() { grep -o '"content": *"[^"]*"' | cut -d'"' -f4; }
exec > got.txt

api chat/completions -H "x-spendgate-case: test_shop.py::test_order" --json "$(chat "$(user "Where is A1?")")" | text
