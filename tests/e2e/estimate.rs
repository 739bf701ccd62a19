//! The estimator against counts that it had no part in: the test provider's, and real providers'.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};
use spendgate_core::cost::Estimator;
use spendgate_core::replay::{Arrival, LedgerBuilder};
use spendgate_core::{Basis, BlockKind, Ledger, Record, RecordKind};
use spendgate_tests::{Agent, Api, Provider, Reply, Tool, text};
use spendgate_wire::{End, Reader, Route};

/// Two unrelated texts of one kind: one is in the recording, and the other is new to it.
struct Texts {
    kind: &'static str,
    recorded: &'static str,
    new: &'static str,
}

const TEXTS: [Texts; 4] = [
    Texts {
        kind: "English",
        recorded: "You book rooms for a small hotel by the sea. Ask for the dates and the number of guests \
            before you quote a price, and never promise a view that the booking system does not list. Breakfast \
            is included from May to September. If a guest wants to cancel less than 48 hours before arrival, \
            explain the fee politely and offer to move the stay instead. Hand complaints to the duty manager.\n",
        new: "The ferry from Oban was delayed by fog on Tuesday, so the party of six reached us shortly after \
            midnight. The night porter let them in, found that the radiator in room 14 had been leaking, and \
            moved two of them to the annexe. They have asked whether the difference could be refunded, and \
            whether the kitchen can cater for a coeliac and a vegetarian at Saturday's anniversary dinner.\n",
    },
    Texts {
        kind: "Chinese",
        recorded: "你是一家海边小旅馆的订房助理。报价之前，请先问清入住日期和人数，不要承诺系统里没有列出的房型。\
            五月到九月的房价包含早餐。如果客人在到店前两天之内要求取消，请礼貌地说明手续费，并建议改期。\
            遇到投诉时，请记录详细情况，然后转交值班经理处理。回答要简短、准确，不要编造任何信息。\n",
        new: "由于天气原因，周二的航班推迟了三个小时，六位客人直到半夜才到达。前台为他们办理入住时发现，\
            十四号房间的空调无法正常工作，于是把其中两位安排到了另一栋楼。客人想知道能否退还差价，\
            还希望餐厅在周六的晚餐中提供素食。我们已经通知维修人员，预计明天上午可以解决这个问题。\n",
    },
    Texts {
        kind: "code",
        recorded: "def quote(room, nights, guests):\n    \"\"\"The price of a stay, in cents.\"\"\"\n    \
            if guests > room.beds:\n        raise ValueError(f\"room {room.number} sleeps {room.beds}\")\n    \
            total = sum(room.rate_on(night) for night in nights)\n    if len(nights) >= 7:\n        \
            total -= total // 10\n    return total + CITY_TAX * guests * len(nights)\n\n",
        new: "export async function cancelBooking(id: string, now = Date.now()): Promise<Refund> {\n  \
            const booking = await db.bookings.findUnique({ where: { id } });\n  if (!booking) throw new \
            NotFoundError(`no booking ${id}`);\n  const hoursLeft = (booking.checkIn.getTime() - now) / \
            3_600_000;\n  const fee = hoursLeft < 48 ? Math.round(booking.totalCents * 0.25) : 0;\n  \
            return payments.refund(booking.chargeId, booking.totalCents - fee);\n}\n",
    },
    Texts {
        kind: "JSON",
        recorded: r#"{"rooms": [{"number": 12, "beds": 2, "view": "garden", "rate_cents": 11900, "pets": false},
            {"number": 14, "beds": 3, "view": "harbour", "rate_cents": 15450, "pets": true}],
            "check_in": "15:00", "check_out": "10:30", "currency": "GBP", "closed": ["2031-01-06"]}"#,
        new: r#"{"bookingId":"7f3c9a1e-52bd-4e08-a6d4-0c19be73f285","guest":{"name":"Morag Sinclair","email":"m.sinclair@example.org"},"createdAt":"2031-03-18T09:41:27Z","charges":[{"sku":"ROOM-DBL","qty":3,"amount":357.0},{"sku":"BRKFST","qty":6,"amount":71.4}],"paid":true,"notes":null}"#,
    },
];

/// Adds an exchange to the books, as a meter would. `None` if it is not a model call.
fn meter(builder: &mut LedgerBuilder, path: &str, body: &str, status: u16, reply: &[u8]) -> Option<usize> {
    let headers = http::HeaderMap::new();
    let Route::Model(call, request) =
        Route::of(&http::Method::POST, &path.parse().ok()?, &headers, body.as_bytes())
    else {
        return None;
    };
    let mut reader = Reader::new(&call, status, &headers);
    reader.push(reply);
    let observed = reader.finish(End::Complete);
    let bill = observed.bill(&request, &Estimator::default());
    let at = builder.open(Arrival { kind: RecordKind::Llm, request, ..Arrival::default() });
    builder.deliver(at, observed.reply(), observed.failure.clone(), Default::default());
    builder.bill(at, bill, None);
    Some(at)
}

fn input_tokens(record: &Record) -> u64 {
    record.bill.main_usage().input_tokens
}

/// The request that an agent makes once it has called its first `turn` tools.
fn request_body(agent: &Agent, turn: usize) -> (&'static str, Value) {
    let mut messages = vec![json!({ "role": "user", "content": agent.task })];
    let calls = agent.tools[..turn].iter().map(|tool| (tool, format!("call_{}", tool.name)));
    let arguments = json!({ "order_id": "A1" });
    let tools = agent.tools.iter();
    if agent.api == Api::Anthropic {
        for (tool, id) in calls {
            let call = json!({ "type": "tool_use", "id": id, "name": tool.name, "input": arguments });
            let result = json!({ "type": "tool_result", "tool_use_id": id, "content": tool.result });
            messages.push(json!({ "role": "assistant", "content": [call] }));
            messages.push(json!({ "role": "user", "content": [result] }));
        }
        let tools: Value = tools
            .map(
                |it| json!({ "name": it.name, "description": it.description, "input_schema": it.parameters }),
            )
            .collect();
        let body =
            json!({ "model": agent.model, "system": agent.system, "tools": tools, "messages": messages });
        return ("/v1/messages", body);
    }
    messages.insert(0, json!({ "role": "system", "content": agent.system }));
    for (tool, id) in calls {
        let function = json!({ "name": tool.name, "arguments": arguments.to_string() });
        let call = json!({ "id": id, "type": "function", "function": function });
        messages.push(json!({ "role": "assistant", "tool_calls": [call] }));
        messages.push(json!({ "role": "tool", "tool_call_id": id, "content": tool.result }));
    }
    let functions = tools
        .map(|it| json!({ "name": it.name, "description": it.description, "parameters": it.parameters }));
    let tools: Value =
        functions.map(|function| json!({ "type": "function", "function": function })).collect();
    ("/v1/chat/completions", json!({ "model": agent.model, "tools": tools, "messages": messages }))
}

/// The agent's first requests, with the provider's counts.
fn billed(provider: &Provider, agent: &Agent, requests: usize) -> Ledger {
    let mut builder = LedgerBuilder::new(None, Vec::new());
    for turn in 0..requests {
        let (path, body) = request_body(agent, turn);
        let body = body.to_string();
        let sent = spendgate_tests::http::Request::post(path, body.clone()).send(&provider.url());
        meter(&mut builder, path, &body, 200, &sent.unwrap().body.read_all().unwrap()).unwrap();
    }
    builder.ledger().clone()
}

fn percent_off(estimate: u64, truth: u64) -> f64 {
    100.0 * (estimate as f64 / truth as f64 - 1.0)
}

#[track_caller]
fn assert_all_within(percent: f64, errors: &[(String, f64)]) {
    let table: String = errors.iter().map(|(case, error)| format!("{case}: {error:+.1}%\n")).collect();
    println!("{table}");
    assert!(errors.iter().all(|(_, error)| error.abs() <= percent), "not all within {percent}%:\n{table}");
}

/// Checks the worst estimate in a changed run, for each dialect and kind of text.
#[track_caller]
fn assert_repriced(change: impl Fn(&mut Agent, &Texts)) {
    let provider = Provider::start();
    let mut errors = Vec::new();
    for api in [Api::Chat, Api::Anthropic] {
        for texts in &TEXTS {
            let mut agent = Agent { system: texts.recorded.into(), ..Agent::new(api) };
            let recording = billed(&provider, &agent, 3);
            let estimator = recording.estimator();
            change(&mut agent, texts);
            let changed = billed(&provider, &agent, 3);
            let each = changed.records.iter().zip(&recording.records).map(|(now, then)| {
                let estimate = estimator.input_near(&now.request, &then.request, input_tokens(then));
                percent_off(estimate, input_tokens(now))
            });
            errors.push((
                format!("{api:?}, {}", texts.kind),
                each.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap(),
            ));
        }
    }
    assert_all_within(5.0, &errors);
}

#[test]
fn a_tripled_system_prompt() {
    assert_repriced(|agent, _| agent.system = agent.system.repeat(3));
}

#[test]
fn a_fat_tool_result() {
    assert_repriced(|agent, texts| agent.tools[0].result = texts.new.repeat(20));
}

#[test]
fn more_tools() {
    assert_repriced(|agent, texts| {
        for name in ["find_guest", "move_booking", "send_invoice", "list_rooms", "report_fault"] {
            agent.tools.push(Tool::new(name, texts.new, "query", ""));
            agent.tools.push(Tool::new(&format!("undo_{name}"), "Undo it.", "reference", ""));
        }
    });
}

#[test]
fn input_and_output_with_no_calibration() {
    let mut errors = Vec::new();
    for texts in &TEXTS {
        let reply = Reply::text(texts.new).and_call("get_order", json!({ "order_id": "A1" }));
        let provider = Provider::with().plan([reply]).start();
        let agent =
            Agent { system: texts.recorded.into(), task: texts.new.into(), tools: vec![], ..Agent::chat() };
        let record = &billed(&provider, &agent, 1).records[0];
        let (estimator, bill) = (Estimator::default(), provider.bill());
        let output = estimator.output(&record.request, &record.reply.blocks);
        errors.push((
            format!("input, {}", texts.kind),
            percent_off(estimator.input(&record.request), bill.input_tokens),
        ));
        errors.push((format!("output, {}", texts.kind), percent_off(output, bill.output_tokens)));
    }
    assert_all_within(10.0, &errors);
}

/// The estimate for a follow-up after a first exchange, in a run that has seen only that exchange.
fn follow_up(path: &str, first: &Value, reply: &str, second: &Value) -> u64 {
    let mut builder = LedgerBuilder::new(None, Vec::new());
    meter(&mut builder, path, &first.to_string(), 200, reply.as_bytes()).unwrap();
    meter(&mut builder, path, &second.to_string(), 500, b"{}").unwrap();
    let (known, next) = (builder.record(0), builder.record(1));
    builder.ledger().estimator().input_near(&next.request, &known.request, input_tokens(known))
}

/// What a reply's 700 tokens of thought add to the next request, when its signature comes back as `returned`.
fn carried_by_gemini(model_and_method: &str, returned: &str) -> u64 {
    let call = json!({ "functionCall": { "name": "list_rooms", "args": {} } });
    let signed = |signature: &str| {
        let mut part = call.clone();
        part["thoughtSignature"] = signature.into();
        part
    };
    let reply = json!({
        "candidates": [{ "content": { "role": "model", "parts": [signed("c2Vh+/8=")] }, "finishReason": "STOP" }],
        "usageMetadata": { "promptTokenCount": 6, "candidatesTokenCount": 11, "thoughtsTokenCount": 700 },
    });
    let reply = if model_and_method.contains("stream") { format!("[{reply}]") } else { reply.to_string() };
    let task = json!({ "role": "user", "parts": [{ "text": "Which rooms are free?" }] });
    let result = json!({ "functionResponse": { "name": "list_rooms", "response": { "free": [12] } } });
    let after = |part: Value| {
        let contents =
            json!([task, { "role": "model", "parts": [part] }, { "role": "user", "parts": [result] }]);
        let path = format!("/v1beta/models/{model_and_method}");
        follow_up(&path, &json!({ "contents": [task] }), &reply, &json!({ "contents": contents }))
    };
    after(signed(returned)) - after(call.clone())
}

#[test]
fn a_thought_signature_costs_the_thoughts_behind_it() {
    for returned in ["c2Vh+/8=", "c2Vh-_8=", "c2Vh-_8"] {
        assert_eq!(carried_by_gemini("gemini-3-flash:generateContent", returned), 700, "{returned}");
    }
    assert_eq!(carried_by_gemini("gemini-3-flash:generateContent", "b3RoZXI="), 0);
}

#[test]
fn gemini_2_bills_only_a_signature_that_was_streamed() {
    assert_eq!(carried_by_gemini("gemini-2.5-flash:generateContent", "c2Vh+/8="), 0);
    assert_eq!(carried_by_gemini("gemini-2.5-flash:streamGenerateContent", "c2Vh+/8="), 700);
}

#[test]
fn what_gemini_fetched_is_not_taken_for_part_of_the_prompt() {
    let ask = json!({ "contents": [{ "parts": [{ "text": "When is the next ferry?" }] }], "tools": [{ "urlContext": {} }] });
    let reply = json!({
        "candidates": [{ "content": { "parts": [{ "text": "At noon." }] }, "finishReason": "STOP" }],
        "usageMetadata": { "promptTokenCount": 7, "toolUsePromptTokenCount": 900, "candidatesTokenCount": 3 },
    });
    let mut builder = LedgerBuilder::new(None, Vec::new());
    let path = "/v1beta/models/gemini-2.5-flash:generateContent";
    meter(&mut builder, path, &ask.to_string(), 200, reply.to_string().as_bytes()).unwrap();
    assert_eq!(input_tokens(builder.record(0)), 907);
    assert!(builder.estimator().input(&builder.record(0).request) < 30);
}

#[test]
fn reasoning_that_the_provider_holds_is_counted() {
    let task = json!({ "role": "user", "content": "Which rooms are free?" });
    let thought = json!({ "type": "reasoning", "id": "rs_1", "summary": [] });
    let call =
        json!({ "type": "function_call", "call_id": "call_1", "name": "list_rooms", "arguments": "{}" });
    let result = json!({ "type": "function_call_output", "call_id": "call_1", "output": "12 and 14" });
    let usage = json!({ "input_tokens": 12, "output_tokens": 915, "output_tokens_details": { "reasoning_tokens": 900 } });
    let reply = json!({ "id": "resp_1", "status": "completed", "output": [thought, call], "usage": usage });
    let after = |mut second: Value| {
        second["model"] = "gpt-5".into();
        follow_up("/v1/responses", &json!({ "model": "gpt-5", "input": [task] }), &reply.to_string(), &second)
    };
    let without = after(json!({ "input": [task, call, result] }));
    for second in [
        json!({ "input": [task, thought, call, result] }),
        json!({ "input": [task, { "type": "item_reference", "id": "rs_1" }, call, result] }),
        json!({ "previous_response_id": "resp_1", "input": [result] }),
    ] {
        assert_eq!(after(second.clone()) - without, 900, "{second}");
    }
}

/// The recorded conversations, by id.
fn real_conversations() -> BTreeMap<String, LedgerBuilder> {
    let shared = env::var_os("SPENDGATE_SHARED").expect("SPENDGATE_SHARED names the folder with `traffic`");
    let files = fs::read_dir(Path::new(&shared).join("traffic")).unwrap().map(|entry| entry.unwrap().path());
    let mut exchanges = BTreeMap::new();
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "jsonl")) {
        for line in fs::read_to_string(file).unwrap().lines() {
            let exchange: Value = serde_json::from_str(line).unwrap();
            let (conversation, index) = text(&exchange["id"]).split_once('-').unwrap();
            exchanges.insert((conversation.to_owned(), index.parse::<u32>().unwrap()), exchange);
        }
    }
    let mut conversations = BTreeMap::new();
    for ((id, _), exchange) in exchanges {
        let (request, response) = (&exchange["request"], &exchange["response"]);
        let builder = conversations.entry(id).or_insert_with(|| LedgerBuilder::new(None, Vec::new()));
        let status = response["status"].as_u64().unwrap() as u16;
        meter(
            builder,
            text(&request["path"]),
            text(&request["body"]),
            status,
            text(&response["body"]).as_bytes(),
        );
    }
    conversations
}

/// The error of each request's estimate from the one before, knowing nothing later.
fn errors_in(ledger: &Ledger) -> Vec<f64> {
    // Where a provider ran tools itself, its count includes input that no request shows.
    let counts_the_prompt = |record: &Record| {
        record.bill.basis == Basis::Reported
            && input_tokens(record) > 0
            && record.reply.blocks.iter().all(|block| block.kind() != BlockKind::ServerTool)
    };
    let (mut so_far, mut errors) = (Ledger::default(), Vec::new());
    let mut before: Option<&Record> = None;
    for record in ledger.model_requests() {
        if counts_the_prompt(record) {
            // A repeat would be right for free.
            if let Some(known) = before.filter(|known| known.request.digest() != record.request.digest()) {
                let estimate =
                    so_far.estimator().input_near(&record.request, &known.request, input_tokens(known));
                errors.push(percent_off(estimate, input_tokens(record)).abs());
            }
            before = Some(record);
        }
        so_far.records.push(record.clone());
    }
    errors
}

#[test]
#[ignore = "needs recorded traffic"]
fn shared_conversations_are_predicted_within_two_percent() {
    // The starting rates were set on the conversations whose id is even.
    let is_held_out = |id: &str| u64::from_str_radix(id, 16).unwrap() % 2 == 1;
    let mut groups: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for (id, builder) in real_conversations() {
        let Some(first) = builder.ledger().model_requests().next() else { continue };
        let half = if is_held_out(&id) { "held out" } else { "fitted" };
        for group in [half.to_owned(), format!("{half}, {}", first.request.dialect)] {
            groups.entry(group).or_default().extend(errors_in(builder.ledger()));
        }
    }
    groups.retain(|_, errors| !errors.is_empty());
    for (group, errors) in &mut groups {
        errors.sort_by(f64::total_cmp);
        let [median, p90, worst] =
            [50, 90, 100].map(|rank| errors[(errors.len() * rank / 100).min(errors.len() - 1)]);
        println!("{group}: {} requests, median {median:.1}%, p90 {p90:.1}%, worst {worst:.0}%", errors.len());
    }
    let held_out = &groups["held out"];
    assert!(held_out.len() >= 50, "only {} requests were predicted", held_out.len());
    assert!(held_out[held_out.len() / 2] <= 2.0);
}

#[test]
#[ignore = "needs recorded traffic"]
fn shared_output_schemas_are_estimated_with_no_count_to_learn_from() {
    let mut errors = Vec::new();
    for builder in real_conversations().values() {
        let has_schema = |record: &&Record| {
            let is_schema =
                |block: &std::sync::Arc<spendgate_core::Block>| block.name() == Some("output schema");
            record.request.prompt.iter().any(is_schema) && !record.request.dialect.starts_with("bedrock")
        };
        let first = builder.ledger().model_requests().next().filter(has_schema);
        errors.extend(first.filter(|it| it.bill.basis == Basis::Reported && input_tokens(it) > 0).map(
            |record| percent_off(Estimator::default().input(&record.request), input_tokens(record)).abs(),
        ));
    }
    errors.sort_by(f64::total_cmp);
    println!("{errors:.0?}");
    assert!(errors.len() >= 10 && errors[errors.len() / 2] <= 5.0 && errors[errors.len() - 1] <= 30.0);
}
