//! What is said of the hosts other than models' that a run has called.

use std::collections::{BTreeMap, BTreeSet};

use super::verdict::{add_finding, not_run};
use crate::budget::{Check, Finding, OtherHosts, Run, Severity};
use crate::ledger::Source;
use crate::report::RunReport;
use crate::util::text;

fn listed(hosts: &BTreeSet<String>) -> String {
    text::excerpt(&Vec::from_iter(hosts.iter().map(String::as_str)).join(", "), 300)
}

fn line(key: &str, hosts: &BTreeSet<String>) -> String {
    format!("{key} = [{}]", Vec::from_iter(hosts.iter().map(|host| format!("\"{host}\""))).join(", "))
}

/// The report of a sweep that was stopped for reaching these hosts. `file` is the scenario's.
pub fn stopped_by_hosts(name: &str, file: &str, hosts: &OtherHosts) -> Option<RunReport> {
    let OtherHosts { unlisted, withheld, .. } = hosts;
    let finding = |message: String, fix: String, lines| {
        Finding::new(Check::UnlistedHost, Severity::Inconclusive, message, &fix).showing(lines)
    };
    let of_unlisted = (!unlisted.is_empty()).then(|| {
        finding(
            format!("stopped, since the agent calls {} and every run would do that for real", listed(unlisted)),
            format!("Add the first line to {file}, and record again with a live refresh. If every run may call it for real, add the second instead."),
            vec![line("replay_hosts", unlisted), line("live_hosts", unlisted)],
        )
    });
    let of_withheld = (!withheld.is_empty()).then(|| {
        finding(
            format!("stopped, since no recording answers a request to {} that may be a write", listed(withheld)),
            format!("Leave out --live, and for an MCP server set `replay_tools = true`. If every run may call it for real, add this line to {file}."),
            vec![line("live_hosts", withheld)],
        )
    });
    let mut findings = of_unlisted.into_iter().chain(of_withheld);
    let mut report = not_run(name, findings.next()?);
    findings.for_each(|finding| add_finding(&mut report, finding));
    Some(report)
}

/// Lists the hosts that a run called while it was recorded, by what a replay will do with each.
pub fn hosts_notes(run: &Run) -> Vec<String> {
    let mut calls = BTreeMap::<&str, (usize, usize)>::new();
    for record in run.ledger.records.iter().filter(|record| record.request.is_http()) {
        let (all, failed) = calls.entry(&record.upstream).or_default();
        *all += 1;
        let is_error = record.reply.blocks.iter().any(|block| block.is_error()) || !record.is_good();
        *failed += usize::from(is_error && record.source == Source::Live);
    }
    let recorded = Vec::from_iter(calls.iter().map(|(host, &(all, failed))| match failed {
        0 => format!("{host} ({})", text::count(all, "request")),
        _ => format!("{host} ({}, {failed} with an error)", text::count(all, "request")),
    }));
    let OtherHosts { live, unlisted, .. } = &run.hosts;
    let mut notes = Vec::new();
    if !recorded.is_empty() {
        notes.push(format!(
            "Other hosts that a replay answers from the recording: {}.",
            text::excerpt(&recorded.join(", "), 600)
        ));
    }
    if !live.is_empty() {
        notes.push(format!("Other hosts that a replay calls for real: {}.", listed(live)));
    }
    if !unlisted.is_empty() {
        notes.push(format!(
            "A replay would call {} for real, so chaos will not start. To replay it, add this to the scenario and record again: {}",
            listed(unlisted),
            line("replay_hosts", unlisted)
        ));
    }
    notes
}
