//! The faults that change what a tool gave.

use serde_json::Value;

use super::FaultRule;
use super::shape::misshape;
use crate::ledger::{FaultKind, Variant};

/// The default size of an oversized result, which is about 50,000 tokens.
const OVERSIZED_BYTES: usize = 200_000;

/// A tool's result: text for the model, and over MCP perhaps a value for the program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    pub text: String,
    pub structured: Option<Value>,
}

/// Returns the spoiled result, and whether an agent can rightly go on from it. The result is `None` if the fault
/// cannot apply.
pub fn corrupt_output(rule: &FaultRule, real: &Output, schema: Option<&Value>) -> Option<(Output, bool)> {
    let plain = |text| Output { text, structured: None };
    match rule.kind {
        FaultKind::ToolMalformedJson => Some((plain(broken_json(&real.text)), false)),
        FaultKind::ToolEmpty => (*real != Output::default()).then(|| (Output::default(), false)),
        FaultKind::ToolOversized => {
            let text = inflated(&real.text, rule.bytes.unwrap_or(OVERSIZED_BYTES))?;
            Some((Output { text, structured: real.structured.clone() }, true))
        }
        FaultKind::ToolWrongShape => {
            let value = real.structured.clone().or_else(|| serde_json::from_str(&real.text).ok())?;
            let wanted = |variant: &&Variant| rule.variant.is_none_or(|only| only == **variant);
            rule.kind.variants().iter().filter(wanted).find_map(|&variant| {
                let (value, usable) = misshape(variant, &value, schema)?;
                Some((
                    Output {
                        text: value.to_string(),
                        structured: real.structured.is_some().then_some(value),
                    },
                    usable,
                ))
            })
        }
        _ => None,
    }
}

fn broken_json(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(text.len() / 2)];
    // Half of a number or a word could still be read as a whole one.
    if start.starts_with(['{', '[']) && serde_json::from_str::<Value>(start).is_err() {
        start.to_owned()
    } else {
        format!("{{\"result\": \"{}", start.replace('"', "'"))
    }
}

/// Pads a result to about `bytes`. JSON stays JSON of the same kind, so that its size is all that is wrong with it.
fn inflated(text: &str, bytes: usize) -> Option<String> {
    const LINE: &str = "DEBUG the worker took the next item from its queue and found nothing to do. ";
    let missing = bytes.checked_sub(text.len()).filter(|&missing| missing > 0)?;
    let log = || LINE.repeat(missing.div_ceil(LINE.len()));
    Some(match serde_json::from_str(text) {
        Ok(Value::Object(mut fields)) => {
            fields.insert("debug_log".into(), log().into());
            Value::Object(fields).to_string()
        }
        Ok(Value::Array(items)) if !items.is_empty() => {
            let once = Value::from(items).to_string();
            let items = &once[1..once.len() - 1];
            format!("[{}]", vec![items; bytes.div_ceil(items.len() + 1)].join(","))
        }
        Ok(Value::String(text)) => Value::from(text + &log()).to_string(),
        _ => format!("{text}\n{}", log()),
    })
}
