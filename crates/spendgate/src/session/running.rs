//! Which cases are running, as the plugins tell it. A request that names no case belongs to the one that is.

use std::collections::HashMap;

/// The address of the command itself, and of its services. Each process with a plugin takes one of its own.
pub(crate) const SHARED_WORKER: usize = 0;

#[derive(Debug)]
struct Started {
    /// `None` for a shared fixture.
    case: Option<String>,
    /// The case that waits for this one, such as the test that holds an evaluation.
    inside: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Running(HashMap<usize, Vec<Started>>);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Place<'a> {
    Case(&'a str),
    Outside,
    /// Several cases are running.
    Unknown,
}

impl Running {
    pub(super) fn start(&mut self, worker: usize, case: Option<String>, inside: Option<String>) {
        self.0.entry(worker).or_default().push(Started { case, inside });
    }

    pub(super) fn end(&mut self, worker: usize, case: Option<&str>) {
        let started = self.0.entry(worker).or_default();
        if let Some(last) = started.iter().rposition(|it| it.case.as_deref() == case) {
            started.remove(last);
        }
    }

    pub(super) fn place(&self, worker: usize) -> Place<'_> {
        let asked = self.0.iter().filter(|(id, _)| worker == SHARED_WORKER || **id == worker);
        let mut innermost = asked.flat_map(|(_, started)| {
            let waits = |it: &Started| {
                it.case.is_some()
                    && started.iter().any(|other| other.inside == it.case && other.case != it.case)
            };
            started.iter().filter(move |it| !waits(it)).map(|it| it.case.as_deref())
        });
        match innermost.next() {
            Some(first) if innermost.any(|other| other != first) => Place::Unknown,
            Some(Some(case)) => Place::Case(case),
            _ => Place::Outside,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_belongs_to_the_innermost_case_of_its_worker() {
        type Start<'a> = (usize, Option<&'a str>, Option<&'a str>);
        let rows: [(&[Start<'_>], usize, Place<'_>); 8] = [
            (&[], 1, Place::Outside),
            (&[(1, Some("a"), None), (2, Some("b"), None)], 2, Place::Case("b")),
            (&[(1, Some("a"), None)], 2, Place::Outside),
            (&[(1, Some("a"), None)], SHARED_WORKER, Place::Case("a")),
            (&[(1, Some("a"), None), (2, Some("b"), None)], SHARED_WORKER, Place::Unknown),
            (&[(1, Some("a"), None), (1, None, Some("a")), (1, None, None)], 1, Place::Outside),
            (&[(1, Some("a"), None), (1, Some("row"), Some("a"))], 1, Place::Case("row")),
            (&[(1, Some("a"), None), (1, Some("b"), None)], 1, Place::Unknown),
        ];
        for (starts, worker, expected) in rows {
            let mut running = Running::default();
            for (worker, case, inside) in starts {
                running.start(*worker, case.map(String::from), inside.map(String::from));
            }
            assert_eq!(running.place(worker), expected, "{starts:?}");
        }
    }
}
