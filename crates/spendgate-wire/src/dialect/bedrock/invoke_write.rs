use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use spendgate_core::{Reply, Usage};

use super::invoke::{Invoke, METRICS, plain_text};
use crate::dialect::{Composer, Dialect, Writer};
use crate::json::object;
use crate::pairs::Unpaired;
use crate::render::Problem;
use crate::stream::eventstream;
use crate::{Event, Json, ModelCall, Rendered, Stream};

/// Bedrock's counts, and the header that has each in a plain reply.
const COUNTS: [(&str, &str); 4] = [
    ("inputTokenCount", "x-amzn-bedrock-input-token-count"),
    ("outputTokenCount", "x-amzn-bedrock-output-token-count"),
    ("cacheReadInputTokenCount", "x-amzn-bedrock-cache-read-input-token-count"),
    ("cacheWriteInputTokenCount", "x-amzn-bedrock-cache-write-input-token-count"),
];

impl Invoke {
    fn own_composer(&self) -> Option<&'static dyn Composer> {
        self.format?.composer()
    }
}

fn metrics(usage: &Usage) -> Json {
    let counts =
        [usage.fresh_input_tokens(), usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens];
    COUNTS.iter().zip(counts).fold(object! {}, |metrics, ((key, _), count)| metrics.with(key, count))
}

impl Writer for Invoke {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        self.format.inspect(|format| format.write_usage(document, usage));
        document[METRICS] = metrics(usage);
    }

    fn describe(&self, unpaired: &Unpaired) -> String {
        self.format.map(|format| format.describe(unpaired)).unwrap_or_default()
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        super::write_error(problem)
    }

    fn write_refusal(&self, why: &str) -> Rendered {
        super::write_refusal(why)
    }

    fn write_whole(&self, document: &Json) -> Rendered {
        let mut rendered = Rendered::json(200, &document.without(&[METRICS]));
        let headers = COUNTS
            .iter()
            .filter_map(|(key, header)| Some((*header, document[METRICS][*key].u64()?.to_string())));
        rendered.headers.extend(headers);
        rendered
    }
}

/// Returns a plain completion, or a piece of one, in the words of the model's vendor.
fn completion(model: &str, text: &str, is_last: bool, is_piece: bool) -> Json {
    let stop = |reason: &str| Json::from(is_last.then_some(reason));
    let is_from = |vendor: &str| model.contains(vendor);
    if is_from("meta.") {
        object! { "generation": text, "stop_reason": stop("stop") }
    } else if is_from("mistral.") {
        object! { "outputs": vec![object! { "text": text, "stop_reason": stop("stop") }] }
    } else if is_from("amazon.") {
        let result = object! { "outputText": text, "completionReason": stop("FINISH") };
        if is_piece {
            result
        } else {
            object! { "results": vec![result] }
        }
    } else if is_from("cohere.") {
        object! { "text": text, "is_finished": is_last, "finish_reason": stop("COMPLETE") }
    } else if is_from("anthropic.") {
        object! { "completion": text, "stop_reason": stop("stop_sequence") }
    } else {
        object! { "choices": vec![object! { "text": text, "stop_reason": stop("stop") }] }
    }
}

impl Composer for Invoke {
    fn write_reply(&self, reply: &Reply) -> Json {
        match self.own_composer() {
            Some(composer) => composer.write_reply(reply),
            None => completion(reply.model.as_deref().unwrap_or_default(), &reply.text(), true, false),
        }
    }

    fn keep_signatures(&self, original: &Json, rewritten: &mut Json) {
        self.own_composer().inspect(|composer| composer.keep_signatures(original, rewritten));
    }

    fn write_stream(&self, document: &Json, call: &ModelCall) -> Stream {
        let mut stream = Stream::default();
        if let Some(composer) = self.own_composer() {
            stream = composer.write_stream(&document.without(&[METRICS]), call);
            stream.events.retain(|event| event.data != "[DONE]");
        } else {
            let piece = |text: &str, is_last| Event::data(completion(&call.model, text, is_last, true));
            stream.push_pieces(plain_text(document), |text| piece(text, false));
            stream.push(piece("", true));
        }
        let last = stream.events.len().saturating_sub(1);
        for (index, event) in stream.events.iter_mut().enumerate() {
            let mut data = Json::parse(&event.data).unwrap_or_default();
            // A chunk has no name, so an event that does not say its type is nested under its name.
            if let Some(name) = event.name.take()
                && data["type"].is_null()
            {
                data = object! {}.with(&name, data);
            }
            if index == last {
                let own = || metrics(&self.read_usage(document).unwrap_or_default().main_usage());
                data[METRICS] = document[METRICS].present().cloned().unwrap_or_else(own);
            }
            event.data = data.to_string();
        }
        stream
    }

    fn write_stream_error(&self) -> Event {
        super::stream_error()
    }

    fn write_frames(&self, events: &[Event]) -> (&'static str, Vec<Bytes>) {
        let frame = |event: &Event| match &event.name {
            Some(exception) => eventstream::frame(exception, &event.data),
            None => eventstream::frame(
                "chunk",
                &object! { "bytes": BASE64_STANDARD.encode(&event.data) }.to_string(),
            ),
        };
        (eventstream::CONTENT_TYPE, events.iter().map(frame).collect())
    }

    fn add_earlier_turns(&self, request: &mut Json, turns: &[String; 2]) {
        if let Some(composer) = self.own_composer() {
            return composer.add_earlier_turns(request, turns);
        }
        for key in ["prompt", "inputText", "message"] {
            if let Some(text) = request[key].str() {
                request[key] = format!("{}\n\n{text}", turns.join("\n\n")).into();
            }
        }
    }
}
