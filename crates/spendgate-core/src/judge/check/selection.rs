//! A request to another host that matches a recorded one only because masks hide what it asks for.

use super::ReplayContext;
use super::stale::stale;
use crate::budget::Finding;
use crate::replay::Selectors;

pub(super) fn changed(cx: &ReplayContext<'_>) -> Vec<Finding> {
    let Some(recording) = cx.run.recording.as_ref().filter(|_| cx.mode.must_follow_recording()) else {
        return Vec::new();
    };
    let ids_vary = cx.own.is_some_and(|own| own.measured.varying.host_ids);
    let calls = cx.run.ledger.records.iter().enumerate().filter(|(_, record)| record.request.is_http());
    Finding::once(calls.filter_map(|(index, record)| {
        let recorded = &recording.exchanges()[record.fit.exchange()?].request;
        let [old, new] =
            [recorded, &record.request].map(|request| Selectors::of(request, &cx.scenario.masks));
        let what = match new.earlier_date(&old) {
            Some([old, new]) => format!("asks for {new} in place of {old}"),
            None if new.has_other_ids(&old) && !ids_vary => "has another id than the recorded one".to_owned(),
            None => return None,
        };
        let mut finding =
            stale(cx, format!("{} {what}, so the host may give another answer", record.label()));
        finding.fix += " If the value does not matter, cover it with one of the scenario's `masks`.";
        Some(finding.about([index]))
    }))
}
