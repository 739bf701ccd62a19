api() { path=$1; shift; curl -sSf "$OPENAI_BASE_URL/$path" -H "authorization: Bearer $OPENAI_API_KEY" "$@"; }
chat() { echo '{"model":"gpt-4o","max_tokens":50,"messages":[{"role":"system","content":"'"$(cat prompt.txt)"'"},'"$1"']}'; }
user() { echo '{"role":"user","content":"'"$1"'"}'; }
text() { grep -o '"content": *"[^"]*"' | cut -d'"' -f4; }
exec > got.txt

for order in A1 B2; do
  echo '{"custom_id":"'$order'","method":"POST","url":"/v1/chat/completions","body":'"$(chat "$(user "Where is $order?")")}"
done > batch.jsonl
api files -F purpose=batch -F file=@batch.jsonl > /dev/null
api batches --json '{"input_file_id":"file-in","endpoint":"/v1/chat/completions","completion_window":"24h"}' > /dev/null
api batches/batch_1 > /dev/null
api files/file-out/content | text
