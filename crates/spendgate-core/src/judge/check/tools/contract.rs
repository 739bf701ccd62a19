//! Holds arguments, results and errors to their schemas.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;

use crate::analysis::{Outcome, Step};
use crate::budget::{Check, Finding, Severity};
use crate::judge::check::CheckContext;
use crate::judge::check::misfit;
use crate::ledger::Block;
use crate::ledger::BlockKind;
use crate::replay::Masker;
use crate::util::{ARGUMENT_KEYS, Digest, RESULT_KEYS, Schema};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Part {
    Arguments,
    Result,
    Error,
}

struct Contracts<'c> {
    cx: &'c CheckContext<'c>,
    /// By tool, part and the definition that it came from. Each is compiled when first needed.
    schemas: HashMap<(usize, Part, Option<Digest>), Option<Rc<Schema>>>,
    /// By tool and the rules that were broken.
    breaches: BTreeMap<(usize, Vec<String>), Vec<Finding>>,
    masker: Masker,
    /// A restart makes the same mistake again, which is not one more.
    counted: HashSet<((usize, Digest), Part)>,
    unchecked: BTreeMap<(usize, Part), String>,
}

pub(crate) fn broken(cx: &CheckContext<'_>) -> Vec<Finding> {
    let mut contracts = Contracts {
        cx,
        schemas: HashMap::new(),
        breaches: BTreeMap::new(),
        masker: Masker::new(cx.scenario.masks.clone()),
        counted: HashSet::new(),
        unchecked: BTreeMap::new(),
    };
    for step in &cx.trace.steps {
        contracts.check_arguments(step);
        if let Some(outcome) = step.outcome.filter(|_| !step.is_provoked) {
            contracts.check_outcome(step, outcome);
        }
    }
    let breaches = contracts.breaches.into_values().flat_map(|breaches| {
        let count = breaches.len() as f64;
        Finding::once(breaches).into_iter().map(move |finding| finding.measuring(count, 0.0))
    });
    let unchecked = contracts.unchecked.into_iter().map(|((tool, part), why)| {
        let name = cx.trace.tools[tool].name;
        let message = format!("the {} of {name} cannot be checked: {why}", part.plural());
        let fix = "Meter the agent itself, with a valid schema in the tool's definition or in the scenario.";
        Finding::new(Check::Contract, Severity::Warn, message, fix).of_tool(name)
    });
    breaches.chain(unchecked).collect()
}

impl Part {
    fn plural(self) -> &'static str {
        match self {
            Self::Arguments => "arguments",
            Self::Result => "results",
            Self::Error => "errors",
        }
    }
}

impl<'c> Contracts<'c> {
    fn check_arguments(&mut self, step: &Step<'_>) {
        let Some(schema) = self.schema(step, Part::Arguments) else { return };
        if step.call.is_abridged() {
            return self.skip(step, Part::Arguments);
        }
        let text = Some(step.call.text().trim()).filter(|text| !matches!(*text, "" | "null"));
        let succeeded = step.ran.is_some() && step.outcome.is_some_and(|outcome| !outcome.failed());
        let breach = match serde_json::from_str(text.unwrap_or("{}")) {
            // Whoever cut the arguments short, it was the agent that ran the tool on them.
            Err(_) if succeeded => vec!["they are not whole JSON, and the tool ran all the same".to_owned()],
            _ if step.is_provoked => Vec::new(),
            Err(_) => vec!["they are not whole JSON".to_owned()],
            // The model wrote them for another schema, which makes the recording stale.
            Ok(arguments) if !schema.accepts(&arguments) && is_outdated(self.cx, step) => Vec::new(),
            Ok(arguments) => schema.breaches(&arguments),
        };
        self.note(step, Part::Arguments, breach);
    }

    fn check_outcome(&mut self, step: &Step<'_>, outcome: Outcome<'_>) {
        // A call that got no result at all has no shape to check.
        let records = &self.cx.run.ledger.records;
        if step.ran.is_some_and(|index| records[index].reply.blocks.is_empty()) {
            return;
        }
        let of_results = self.schema(step, Part::Result).filter(|_| outcome.marked != Some(true));
        let of_errors = self.schema(step, Part::Error);
        if of_results.is_none() && of_errors.is_none() {
            return;
        }
        let is_wrapped = step.ran.is_none() && records[step.record].request.wraps_tool_results;
        let inner = is_wrapped.then(|| unwrapped(outcome.text)).flatten();
        let breach = |schema: &Schema| {
            let whole = breaches(schema, outcome.text);
            inner.as_ref().filter(|_| !whole.is_empty()).map_or(whole, |inner| breaches(schema, inner))
        };
        let (part, schema) = match outcome.failed() {
            // What reads like an error may be a result with a field of that name.
            true if of_results.as_ref().is_some_and(|schema| breach(schema).is_empty()) => return,
            true => (Part::Error, of_errors),
            false => (Part::Result, of_results),
        };
        match schema {
            Some(_) if outcome.is_abridged => self.skip(step, part),
            Some(schema) => self.note(step, part, breach(&schema)),
            None => {}
        }
    }

    fn written(&self, step: &Step<'_>, part: Part) -> Option<&'c Value> {
        let rules = &self.cx.trace.tool_of(step).rules;
        match part {
            Part::Arguments => rules.arguments.as_ref(),
            Part::Result => rules.result.as_ref(),
            Part::Error => rules.error.as_ref(),
        }
    }

    /// The scenario's schema, or else the one in the definition that the call's own request had.
    fn schema(&mut self, step: &Step<'_>, part: Part) -> Option<Rc<Schema>> {
        let cx = self.cx;
        let keys = match (self.written(step, part), part) {
            (Some(written), _) => {
                let schema = self.schemas.entry((step.tool, part, None));
                return schema.or_insert_with(|| Schema::of_value(written)).clone();
            }
            (None, Part::Arguments) => ARGUMENT_KEYS,
            (None, Part::Result) => RESULT_KEYS,
            (None, Part::Error) => return None,
        };
        let names = cx.trace.tool_of(step).names();
        [Some(step.record), step.ran].into_iter().flatten().find_map(|index| {
            let setup = cx.run.ledger.records[index].request.prompt.iter();
            let definition = (setup.take_while(|block| block.kind() == BlockKind::ToolDefinition))
                .find(|block| block.name().is_some_and(|name| names.contains(&name)))?;
            let compile = || {
                let invalid = |why| {
                    self.unchecked
                        .insert((step.tool, part), format!("its definition's schema is invalid: {why}"));
                };
                Schema::of_definition(definition.text(), keys)?.map_err(invalid).ok()
            };
            self.schemas.entry((step.tool, part, Some(definition.digest()))).or_insert_with(compile).clone()
        })
    }

    fn skip(&mut self, step: &Step<'_>, part: Part) {
        let why = || "long ones are read from a transcript as hashes".to_owned();
        self.unchecked.entry((step.tool, part)).or_insert_with(why);
    }

    fn note(&mut self, step: &Step<'_>, part: Part, ways: Vec<String>) {
        const MAX_SHOWN: usize = 3;
        if ways.is_empty() || !self.counted.insert((step.key(), part)) {
            return;
        }
        let (cx, name) = (self.cx, self.cx.trace.tool_of(step).name);
        let mut by_rule = BTreeMap::new();
        for way in ways {
            let steady = Block::new(BlockKind::User, without_positions(&cx.run.scrubber.scrub(&way)));
            by_rule.entry(format!("{}, {}", part.plural(), self.masker.text(&steady))).or_insert(way);
        }
        // What the baseline has accepted must not crowd out what is new.
        let is_accepted = |rule: &str| {
            cx.baseline.is_some_and(|baseline| {
                baseline.known.size(&Finding::name_of(Check::Contract, name, rule)).is_some()
            })
        };
        let mut shown: Vec<_> = by_rule.iter().collect();
        shown.sort_by_key(|(rule, _)| is_accepted(rule));
        let breach = Vec::from_iter(shown.iter().take(MAX_SHOWN).map(|(_, way)| way.as_str())).join("; ");
        let rules: Vec<String> = by_rule.into_keys().collect();
        let (what, fix) = match part {
            Part::Arguments => (
                "arguments that break",
                "Describe the parameters better, or make the schema strict. Check them before the tool runs.",
            ),
            Part::Result => {
                ("a result that breaks", "Correct the tool, or the schema if the change is intended.")
            }
            Part::Error => ("an error that breaks", "Give every failure of the tool the same shape."),
        };
        let message = format!("{name} had {what} its schema at {}: {breach}", cx.place(step));
        let severity =
            if self.written(step, part).is_some() { Severity::Fail } else { cx.severity_by_default() };
        let result = step.outcome.filter(|_| part != Part::Arguments);
        let details = [cx.show(step)]
            .into_iter()
            .chain(result.map(|result| format!("result: {}", cx.quote(result.text))));

        let finding =
            Finding { rules: rules.clone(), ..Finding::new(Check::Contract, severity, message, fix) };
        self.breaches
            .entry((step.tool, rules))
            .or_default()
            .push(finding.of_tool(name).showing(details.collect()).about([step.record]));
    }
}

/// A rule is the same one whichever items of a list break it.
fn without_positions(way: &str) -> String {
    let Some((place, what)) = way.split_once(", ").filter(|_| way.starts_with("at /")) else {
        return way.into();
    };
    let steps =
        place.split('/').map(|step| if step.bytes().all(|byte| byte.is_ascii_digit()) { "" } else { step });
    format!("{}, {what}", Vec::from_iter(steps).join("/"))
}

fn is_outdated(cx: &CheckContext<'_>, step: &Step<'_>) -> bool {
    let record = &cx.run.ledger.records[step.record];
    let exchange = cx
        .run
        .recording
        .as_ref()
        .zip(record.fit.exchange())
        .map(|(recording, index)| &recording.exchanges()[index]);
    exchange.is_some_and(|exchange| misfit::of_call(step.call, &exchange.request, &record.request).is_some())
}

/// A result is text, which may be JSON or a plain string. `7` could be either.
fn breaches(schema: &Schema, text: &str) -> Vec<String> {
    match serde_json::from_str(text) {
        Ok(json @ (Value::Object(_) | Value::Array(_) | Value::Null)) => schema.breaches(&json),
        _ if schema.accepts(&text.into()) => Vec::new(),
        Ok(scalar) => schema.breaches(&scalar),
        Err(_) => {
            schema.breaches(&text.into()).iter().map(|why| format!("it is not JSON, and {why}")).collect()
        }
    }
}

/// A result that a client had to put in an object, under a single key.
fn unwrapped(text: &str) -> Option<String> {
    let fields: serde_json::Map<String, Value> = serde_json::from_str(text).ok()?;
    let inner = fields.get("result").or(fields.get("output")).filter(|_| fields.len() == 1)?;
    Some(inner.as_str().map_or_else(|| inner.to_string(), str::to_owned))
}
