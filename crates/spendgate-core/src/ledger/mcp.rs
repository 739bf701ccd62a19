//! What a run's MCP servers said and did, apart from tool calls, which are records of the ledger.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Clone, Debug, Default)]
pub struct Servers {
    /// The requests and their answers. They are kept only while recording.
    pub exchanges: Vec<McpCall>,
    /// Each listed tool's definition, by server and then by name.
    pub tools: BTreeMap<String, BTreeMap<String, Value>>,
    pub problems: Vec<Problem>,
}

/// A request, such as `initialize` or `resources/read`, and its answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct McpCall {
    pub server: String,
    pub method: String,
    /// The parameters that decide the answer.
    pub params: String,
    /// An object with `result` or `error`.
    pub answer: Box<RawValue>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub kind: ProblemKind,
    pub server: String,
    /// What happened, as words that follow the server's name.
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProblemKind {
    /// It could not be started or reached.
    Absent,
    Died,
    Hung,
    StrayLine,
    /// Some of its calls went past the meter.
    Bypassed,
    SharedName,
    /// It was replayed, and asked for something that the recording lacks.
    NotRecorded,
}

impl Servers {
    /// Records a problem, unless the same server already has one of its kind.
    pub fn note(&mut self, problem: Problem) {
        if !self.problems.iter().any(|known| (known.kind, &known.server) == (problem.kind, &problem.server)) {
            self.problems.push(problem);
        }
    }

    pub fn output_schema(&self, server: &str, tool: &str) -> Option<&Value> {
        self.tools.get(server)?.get(tool)?.get("outputSchema")
    }

    pub fn refused_any(&self) -> bool {
        self.problems.iter().any(|problem| problem.kind == ProblemKind::NotRecorded)
    }
}
