api() { path=$1; shift; curl -sSf "$OPENAI_BASE_URL/$path" -H "authorization: Bearer $OPENAI_API_KEY" "$@"; }
chat() { echo '{"model":"gpt-4o","max_tokens":50,"messages":[{"role":"system","content":"'"$(cat prompt.txt)"'"},'"$1"']}'; }
user() { echo '{"role":"user","content":"'"$1"'"}'; }
text() { grep -o '"content": *"[^"]*"' | cut -d'"' -f4; }
exec > got.txt

api embeddings --json '{"model":"text-embedding-3-small","input":["Parcels may come back.","Pots."]}' | grep -o '\[0[^]]*' | tr -d ' '
api chat/completions --json "$(chat "$(user "Where is A1?")")" | text
