//! A line from an MCP client or server, or the event stream of one.

#![no_main]

use spendgate_wire::mcp::{Events, Message};

fn read(message: Message) {
    match message {
        Message::Request(request) => {
            let _ = (request.tool(), request.input_responses(), request.key(), request.label());
        }
        Message::Response { id, answer } => {
            let _ = (answer.tools(), answer.task_id(), answer.tool_reply());
            let line = answer.to(&id);
            assert!(!line.contains('\n'), "a replayed answer is one line");
            assert!(matches!(Message::read(line.as_bytes()), Message::Response { .. }), "{line}");
        }
        _ => {}
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    read(Message::read(data));
    let mut events = Events::default();
    let mut frames = Vec::from_iter(data.chunks(13).flat_map(|chunk| events.push(chunk)));
    frames.push(events.rest());
    assert_eq!(Vec::from_iter(frames.iter().flat_map(|frame| frame.0.to_vec())), data, "every byte passes");
    frames.iter().filter_map(|frame| frame.message()).for_each(read);
});
