api() { path=$1; shift; curl -sSf "$OPENAI_BASE_URL/$path" -H "authorization: Bearer $OPENAI_API_KEY" "$@"; }
chat() { echo '{"model":"gpt-4o","max_tokens":50,"messages":[{"role":"system","content":"'"$(cat prompt.txt)"'"},'"$1"']}'; }
user() { echo '{"role":"user","content":"'"$1"'"}'; }
text() { grep -o '"content": *"[^"]*"' | cut -d'"' -f4; }
exec > got.txt

api chat/completions --json "$(chat "$(user "Move mail_password: Dummy01QwErTyUiOpAsDfGh to the new file.")")" | text
