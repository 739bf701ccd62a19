//! A shop's MCP server, in both protocol eras. Each refund adds a line to the file `refunds`.

use std::fs::File;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::http::Request;
use crate::text;

pub const REVISION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const PROGRESS: &str =
    r#"{"method": "notifications/progress",  "jsonrpc":"2.0", "params":{"progress":1.50}}"#;

/// The response to a message, spelled as no JSON writer would, so that a rewritten one shows.
pub fn respond(message: &Value, folder: &Path) -> Option<String> {
    let (id, params) = (message.get("id")?, &message["params"]);
    let mut result = match message["method"].as_str()? {
        "initialize" => {
            json!({ "protocolVersion": params["protocolVersion"], "capabilities": { "tools": {} } })
        }
        "tools/list" => json!({ "tools": [
            { "name": "refund", "inputSchema": { "type": "object" } },
            { "name": "get_order", "inputSchema": { "type": "object" }, "outputSchema": {
                "type": "object",
                "required": ["total_cents"],
                "properties": { "items": { "type": "array" }, "total_cents": { "type": "integer" } },
            } },
        ] }),
        "tools/call" => call(params, folder),
        "tasks/get" => {
            json!({ "taskId": params["taskId"], "status": "completed", "result": call(&json!({}), folder) })
        }
        _ => json!({ "echo": params }),
    };
    if params["_meta"].get(REVISION_KEY).is_some() && result.get("resultType").is_none() {
        result["resultType"] = "complete".into();
    }
    Some(format!(r#"{{ "result" : {result},"id":{id},  "jsonrpc":"2.0" }}"#))
}

fn call(params: &Value, folder: &Path) -> Value {
    let content = |value: &Value| json!([{ "type": "text", "text": value.to_string() }]);
    match text(&params["name"]) {
        "get_order" => {
            let order = json!({ "items": [{ "sku": "press" }], "total_cents": 4200 });
            json!({ "content": content(&order), "structuredContent": order })
        }
        "refund" if params["arguments"]["confirm"] == true && params.get("inputResponses").is_none() => {
            json!({ "resultType": "input_required", "inputRequests": {}, "requestState": "opaque" })
        }
        "refund" => {
            let mut refunds = File::options().create(true).append(true).open(folder.join("refunds")).unwrap();
            writeln!(refunds, "{}", text(&params["arguments"]["order_id"])).unwrap();
            json!({ "content": content(&json!({ "refunded": true })) })
        }
        "history" => json!({
            "content": [{ "type": "text", "text": "é".repeat(5000) }, { "type": "image", "data": "AAAA" }],
            "structuredContent": { "count": 900, "rows": vec!["paid"; 900] },
        }),
        "export" => json!({ "resultType": "task", "taskId": "t1", "status": "working" }),
        "whoami" => json!({ "content": content(&json!(std::env::var("SHOP_TOKEN").ok())) }),
        _ => json!({ "content": content(&json!("no such tool")), "isError": true }),
    }
}

/// The shop over Streamable HTTP. It streams its answer to a tool call, after a notification.
/// The answer of `whoami` has to be fetched with `Last-Event-ID`.
pub struct HttpShop {
    pub url: String,
    log: Arc<Mutex<Vec<Request>>>,
}

impl HttpShop {
    pub fn start(folder: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free loopback port");
        let url = format!("http://{}/rpc", listener.local_addr().expect("a bound listener has an address"));
        let log = Arc::<Mutex<Vec<Request>>>::default();
        let shared = log.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (log, folder) = (shared.clone(), folder.clone());
                thread::spawn(move || serve(socket, &log, &folder));
            }
        });
        Self { url, log }
    }

    pub fn log(&self) -> Vec<Request> {
        self.log.lock().expect("no holder panics").clone()
    }
}

fn serve(mut socket: TcpStream, log: &Mutex<Vec<Request>>, folder: &Path) -> std::io::Result<()> {
    let request = Request::receive(socket.try_clone()?)?;
    log.lock().expect("no holder panics").push(request.clone());
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let head = |status, kind| {
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\nmcp-session-id: s1\r\ncontent-type: {kind}\r\n")
    };
    if request.headers.get("last-event-id") == Some("1") {
        let requests = log.lock().expect("no holder panics").clone();
        let call = requests.iter().rev().find_map(|earlier| serde_json::from_slice(&earlier.body).ok());
        let event =
            format!("id: 2\ndata: {}\n\n", call.and_then(|call| respond(&call, folder)).unwrap_or_default());
        return write!(
            socket,
            "{}content-length: {}\r\n\r\n{event}",
            head(200, "text/event-stream"),
            event.len()
        );
    }
    let Some(response) = respond(&message, folder) else {
        return write!(socket, "{}content-length: 0\r\n\r\n", head(202, "text/plain"));
    };
    if message["method"] != "tools/call" {
        return write!(
            socket,
            "{}content-length: {}\r\n\r\n{response}",
            head(200, "application/json"),
            response.len()
        );
    }
    let chunk = |text: String| format!("{:x}\r\n{text}\r\n", text.len());
    let first = chunk(format!(": hello\r\n\r\nid: 1\r\ndata: {PROGRESS}\r\n\r\n"));
    write!(socket, "{}transfer-encoding: chunked\r\n\r\n{first}", head(200, "text/event-stream"))?;
    match text(&message["params"]["name"]) {
        "die" => Ok(()),
        "whoami" => write!(socket, "{}0\r\n\r\n", chunk("retry: 10\r\n\r\n".into())),
        "hang" => std::io::copy(&mut socket, &mut std::io::sink()).map(drop),
        _ => write!(socket, "{}0\r\n\r\n", chunk(format!("id: 2\r\ndata: {response}\r\n\r\n"))),
    }
}
